# Exponentials, logarithms, and the circular, hyperbolic, error and gamma functions.
# Inexact values are from mpmath. The others follow from the definitions.
cases:
  - name: of plain and special values
    op: exp
    inputs: {x: {values: [1, -2.5, 88, -0.0, 89, -inf, nan]}}
    expect: {values: [2.718282, 0.082085, 1.651636e38, 1, inf, 0, nan]}

  - name: its gradient
    op: exp
    inputs: {x: {values: [1, -2.5]}}
    expect: {grad: {x: [2.718282, 0.082085]}}

  - name: of a half turn
    op: exp
    inputs: {x: {values: [3.14159265j, 1+1j]}}
    expect: {values: [-1-8.742278e-8j, 1.468694+2.287355j]}

  - name: of plain and special values
    op: exp2
    inputs: {x: {values: [0.5, -3, 127.5, 0, 128, -inf, nan]}}
    expect: {values: [1.414214, 0.125, 2.40616e38, 1, inf, 0, nan]}

  - name: its gradient
    op: exp2
    inputs: {x: {values: [0.5, -3]}}
    expect: {grad: {x: [0.9802581, 0.0866434]}}

  - name: of plain and special values
    op: expm1
    inputs: {x: {values: [1, -0.25, 1e-10, -0.0, -inf, inf, nan]}}
    expect: {values: [1.718282, -0.2211992, 1e-10, -0.0, -1, inf, nan]}

  - name: its gradient
    op: expm1
    inputs: {x: {values: [1, -0.25]}}
    expect: {grad: {x: [2.718282, 0.7788008]}}

  - name: of plain and special values
    op: log
    inputs: {x: {values: [2, 0.125, 1e30, 1, 0, -1, inf]}}
    expect: {values: [0.6931472, -2.079442, 69.07755, 0, -inf, nan, inf]}

  - name: its gradient
    op: log
    inputs: {x: {values: [2, 0.125]}}
    expect: {grad: {x: [0.5, 8]}}

  - name: of plain and special values
    op: log2
    inputs: {x: {values: [3, 0.125, 1e30, 1, 0, -1, inf]}}
    expect: {values: [1.584963, -3, 99.65784, 0, -inf, nan, inf]}

  - name: its gradient
    op: log2
    inputs: {x: {values: [3, 0.125]}}
    expect: {grad: {x: [0.4808983, 11.54156]}}

  - name: of plain and special values
    op: log10
    inputs: {x: {values: [2, 1000, 1e-30, 1, 0, -1, inf]}}
    expect: {values: [0.30103, 3, -30, 0, -inf, nan, inf]}

  - name: its gradient
    op: log10
    inputs: {x: {values: [2, 1000]}}
    expect: {grad: {x: [0.2171472, 0.0004342945]}}

  - name: of plain and special values
    op: log1p
    inputs: {x: {values: [1, -0.25, 1e-10, -0.0, -1, -2, inf]}}
    expect: {values: [0.6931472, -0.2876821, 1e-10, -0.0, -inf, nan, inf]}

  - name: its gradient
    op: log1p
    inputs: {x: {values: [1, -0.25]}}
    expect: {grad: {x: [0.5, 1.333333]}}

  - name: of plain and special values
    op: logaddexp
    inputs: {x: {values: [0, 1, 1000, -inf, inf, -inf, nan]}, y: {values: [0, -2, 999, -inf, inf, 2, 1]}}
    expect: {values: [0.6931472, 1.048587, 1000.313, -inf, inf, 2, nan]}

  - name: its gradients
    op: logaddexp
    inputs: {x: {values: [0, 1]}, y: {values: [0, -2]}}
    expect: {grad: {x: [0.5, 0.9525741], y: [0.5, 0.04742587]}}

  - name: of plain and special values
    op: logit
    inputs: {x: {values: [0.25, 0.875, 1e-10, 0, 1, 2]}}
    expect: {values: [-1.098612, 1.94591, -23.02585, -inf, inf, nan]}

  - name: its gradient
    op: logit
    inputs: {x: {values: [0.25, 0.875]}}
    expect: {grad: {x: [5.333333, 9.142857]}}

  - name: of plain and special values
    op: xlogy
    inputs: {x: {values: [2, -1.5, 0, 0, 0, 1, 1]}, y: {values: [3, 0.25, 0, inf, nan, 0, -1]}}
    expect: {values: [2.197225, 2.079442, 0, 0, nan, -inf, nan]}

  - name: its gradients
    op: xlogy
    inputs: {x: {values: [2, -1.5]}, y: {values: [3, 0.25]}}
    expect: {grad: {x: [1.098612, -1.386294], y: [0.6666667, -6]}}

  - name: of plain and special values
    op: sin
    inputs: {x: {values: [1, -2.5, 100, -0.0, inf]}}
    expect: {values: [0.841471, -0.5984721, -0.5063656, -0.0, nan]}

  - name: its gradient
    op: sin
    inputs: {x: {values: [1, -2.5]}}
    expect: {grad: {x: [0.5403023, -0.8011436]}}

  - name: of plain and special values
    op: cos
    inputs: {x: {values: [1, -2.5, 100, -0.0, inf]}}
    expect: {values: [0.5403023, -0.8011436, 0.8623189, 1, nan]}

  - name: its gradient
    op: cos
    inputs: {x: {values: [1, -2.5]}}
    expect: {grad: {x: [-0.841471, 0.5984721]}}

  - name: of plain and special values
    op: tan
    inputs: {x: {values: [1, -2.5, 100, -0.0, inf]}}
    expect: {values: [1.557408, 0.7470223, -0.5872139, -0.0, nan]}

  - name: its gradient
    op: tan
    inputs: {x: {values: [1, -2.5]}}
    expect: {grad: {x: [3.425519, 1.558042]}}

  - name: of plain and special values
    op: asin
    inputs: {x: {values: [0.5, -0.25, 1, 1e-10, -0.0, 1.5]}}
    expect: {values: [0.5235988, -0.2526803, 1.570796, 1e-10, -0.0, nan]}

  - name: its gradient
    op: asin
    inputs: {x: {values: [0.5, -0.25]}}
    expect: {grad: {x: [1.154701, 1.032796]}}

  - name: of plain and special values
    op: acos
    inputs: {x: {values: [0.5, -0.25, -1, 0, 1, 1.5]}}
    expect: {values: [1.047198, 1.823477, 3.141593, 1.570796, 0, nan]}

  - name: its gradient
    op: acos
    inputs: {x: {values: [0.5, -0.25]}}
    expect: {grad: {x: [-1.154701, -1.032796]}}

  - name: of plain and special values
    op: atan
    inputs: {x: {values: [1, -2.5, 1e-10, -0.0, -inf, nan]}}
    expect: {values: [0.7853982, -1.19029, 1e-10, -0.0, -1.570796, nan]}

  - name: its gradient
    op: atan
    inputs: {x: {values: [1, -2.5]}}
    expect: {grad: {x: [0.5, 0.137931]}}

  - name: of plain and special values
    op: atan2
    inputs: {x: {values: [1, -1, 0, -0.0, -0.0, 1, inf]}, y: {values: [2, -2, -1, -1, 1, 0, inf]}}
    expect: {values: [0.4636476, -2.677945, 3.141593, -3.141593, -0.0, 1.570796, 0.7853982]}

  - name: its gradients
    op: atan2
    inputs: {x: {values: [1, -1]}, y: {values: [2, -2]}}
    expect: {grad: {x: [0.4, -0.4], y: [-0.2, 0.2]}}

  - name: of plain and special values
    op: sinh
    inputs: {x: {values: [1, -2.5, 1e-10, 80, -0.0, -inf]}}
    expect: {values: [1.175201, -6.050204, 1e-10, 2.770311e34, -0.0, -inf]}

  - name: its gradient
    op: sinh
    inputs: {x: {values: [1, -2.5]}}
    expect: {grad: {x: [1.543081, 6.132289]}}

  - name: of plain and special values
    op: cosh
    inputs: {x: {values: [1, -2.5, 80, 0, -inf, nan]}}
    expect: {values: [1.543081, 6.132289, 2.770311e34, 1, inf, nan]}

  - name: its gradient
    op: cosh
    inputs: {x: {values: [1, -2.5]}}
    expect: {grad: {x: [1.175201, -6.050204]}}

  - name: of plain and special values
    op: tanh
    inputs: {x: {values: [1, -0.25, 1e-10, 100, -0.0, -inf, nan]}}
    expect: {values: [0.7615942, -0.2449187, 1e-10, 1, -0.0, -1, nan]}

  - name: its gradient
    op: tanh
    inputs: {x: {values: [1, -0.25]}}
    expect: {grad: {x: [0.4199743, 0.9400148]}}

  - name: of plain and special values
    op: asinh
    inputs: {x: {values: [1, -2.5, 1e-10, -1e30, -0.0, -inf]}}
    expect: {values: [0.8813736, -1.647231, 1e-10, -69.7707, -0.0, -inf]}

  - name: its gradient
    op: asinh
    inputs: {x: {values: [1, -2.5]}}
    expect: {grad: {x: [0.7071068, 0.3713907]}}

  - name: of plain and special values
    op: acosh
    inputs: {x: {values: [2, 1.25, 1e30, 1, 0.5, inf]}}
    expect: {values: [1.316958, 0.6931472, 69.7707, 0, nan, inf]}

  - name: its gradient
    op: acosh
    inputs: {x: {values: [2, 1.25]}}
    expect: {grad: {x: [0.5773503, 1.333333]}}

  - name: of plain and special values
    op: atanh
    inputs: {x: {values: [0.5, -0.25, 1e-10, -0.0, -1, 2]}}
    expect: {values: [0.5493061, -0.2554128, 1e-10, -0.0, -inf, nan]}

  - name: its gradient
    op: atanh
    inputs: {x: {values: [0.5, -0.25]}}
    expect: {grad: {x: [1.333333, 1.066667]}}

  - name: of plain and special values
    op: erf
    inputs: {x: {values: [1, -0.25, 1e-10, -0.0, -inf, nan]}}
    expect: {values: [0.8427008, -0.2763264, 1.128379e-10, -0.0, -1, nan]}

  - name: its gradient
    op: erf
    inputs: {x: {values: [1, -0.25]}}
    expect: {grad: {x: [0.4151075, 1.060014]}}

  - name: of plain and special values
    op: erfc
    inputs: {x: {values: [1, -0.25, 9, 0, inf, -inf]}}
    expect: {values: [0.1572992, 1.276326, 4.137032e-37, 1, 0, 2]}

  - name: its gradient
    op: erfc
    inputs: {x: {values: [1, -0.25]}}
    expect: {grad: {x: [-0.4151075, -1.060014]}}

  - name: of plain and special values
    op: erfinv
    inputs: {x: {values: [0.5, -0.875, 1e-10, 0, -1, 2]}}
    expect: {values: [0.4769363, -1.084787, 8.862269e-11, 0, -inf, nan]}

  - name: its gradient
    op: erfinv
    inputs: {x: {values: [0.5, -0.875]}}
    expect: {grad: {x: [1.112585, 2.874793]}}

  - name: of plain and special values
    op: lgamma
    inputs: {x: {values: [0.5, 5, -1.5, 1e10, 0, -2, inf]}}
    expect: {values: [0.5723649, 3.178054, 0.860047, 2.202585e11, inf, inf, inf]}

  - name: its gradient
    op: lgamma
    inputs: {x: {values: [0.5, 5]}}
    expect: {grad: {x: [-1.96351, 1.506118]}}

  - name: of plain and special values
    op: digamma
    inputs: {x: {values: [1, 5, -1.5, 1e10, -2, inf]}}
    expect: {values: [-0.5772157, 1.506118, 0.7031566, 23.02585, nan, inf]}

  - name: its gradient
    op: digamma
    inputs: {x: {values: [1, 5]}}
    expect: {grad: {x: [1.644934, 0.221323]}}
