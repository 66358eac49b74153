# Activations.
# Inexact values are from mpmath. The others follow from the definitions.
cases:
  - name: of plain and special values
    op: relu
    inputs: {x: {values: [1.5, -2, inf, -inf, nan]}}
    expect: {values: [1.5, 0, inf, 0, nan]}

  - name: its gradient
    op: relu
    inputs: {x: {values: [1.5, -2]}}
    expect: {grad: {x: [1, 0]}}

  - name: of plain and special values
    op: leaky_relu
    inputs: {x: {values: [1.5, -2, inf, -inf, nan]}}
    expect: {values: [1.5, -0.02, inf, -inf, nan]}

  - name: its gradient
    op: leaky_relu
    inputs: {x: {values: [1.5, -2]}}
    expect: {grad: {x: [1, 0.01]}}

  - name: of plain and special values
    op: elu
    inputs: {x: {values: [1.5, -2, -0.25, inf, -inf, nan]}}
    args: {alpha: 0.5}
    expect: {values: [1.5, -0.4323324, -0.1105996, inf, -0.5, nan]}

  - name: its gradient
    op: elu
    inputs: {x: {values: [1.5, -2]}}
    args: {alpha: 0.5}
    expect: {grad: {x: [1, 0.06766764]}}

  - name: of plain and special values
    op: selu
    inputs: {x: {values: [1.5, -2, inf, -inf, nan]}}
    expect: {values: [1.576051, -1.520166, inf, -1.758099, nan]}

  - name: its gradient
    op: selu
    inputs: {x: {values: [1.5, -2]}}
    expect: {grad: {x: [1.050701, 0.2379329]}}

  - name: of plain and special values
    op: gelu
    inputs: {x: {values: [1.5, -2, 0, 30, nan]}}
    expect: {values: [1.399789, -0.04550026, 0, 30, nan]}

  - name: its gradient
    op: gelu
    inputs: {x: {values: [1.5, -2]}}
    expect: {grad: {x: [1.127469, -0.0852318]}}

  - name: the form with tanh differs in the third digit
    op: gelu
    inputs: {x: {values: [1.5, -2]}}
    args: {approximate: tanh}
    expect: {values: [1.399572, -0.04540231]}

  - name: of plain and special values
    op: sigmoid
    inputs: {x: {values: [1.5, -2, 0, -18, inf, -inf, nan]}}
    expect: {values: [0.8175745, 0.1192029, 0.5, 1.522998e-8, 1, 0, nan]}

  - name: its gradient
    op: sigmoid
    inputs: {x: {values: [1.5, -2]}}
    expect: {grad: {x: [0.1491465, 0.1049936]}}

  - name: of plain and special values
    op: silu
    inputs: {x: {values: [1.5, -2, 0, 100, inf, nan]}}
    expect: {values: [1.226362, -0.2384058, 0, 100, inf, nan]}

  - name: its gradient
    op: silu
    inputs: {x: {values: [1.5, -2]}}
    expect: {grad: {x: [1.041294, -0.09078425]}}

  - name: of plain and special values
    op: log_sigmoid
    inputs: {x: {values: [1.5, -2, -200, 17, inf, -inf, nan]}}
    expect: {values: [-0.2014133, -2.126928, -200, -4.139938e-8, 0, -inf, nan]}

  - name: its gradient
    op: log_sigmoid
    inputs: {x: {values: [1.5, -2]}}
    expect: {grad: {x: [0.1824255, 0.8807971]}}

  - name: of plain and special values
    op: softplus
    inputs: {x: {values: [1.5, -2, 200, -17, inf, -inf, nan]}}
    expect: {values: [1.701413, 0.126928, 200, 4.139938e-8, inf, 0, nan]}

  - name: its gradient
    op: softplus
    inputs: {x: {values: [1.5, -2]}}
    expect: {grad: {x: [0.8175745, 0.1192029]}}

  - name: is linear past its threshold
    op: softplus
    inputs: {x: {values: [1, 2.5, 3]}}
    args: {beta: 2, threshold: 5}
    expect: {values: [1.063464, 2.503358, 3]}

  - name: of plain and special values
    op: mish
    inputs: {x: {values: [1.5, -2, 0, 100, inf, nan]}}
    expect: {values: [1.403378, -0.2525015, 0, 100, inf, nan]}

  - name: its gradient
    op: mish
    inputs: {x: {values: [1.5, -2]}}
    expect: {grad: {x: [1.088488, -0.1083551]}}

  - name: of plain and special values
    op: hardsigmoid
    inputs: {x: {values: [1.5, -2, -3, 4, inf, -inf, nan]}}
    expect: {values: [0.75, 0.1666667, 0, 1, 1, 0, nan]}

  - name: its gradient
    op: hardsigmoid
    inputs: {x: {values: [1.5, -2]}}
    expect: {grad: {x: [0.1666667, 0.1666667]}}

  - name: of plain and special values
    op: hardswish
    inputs: {x: {values: [1.5, -2, -4, 4, inf, nan]}}
    expect: {values: [1.125, -0.3333333, 0, 4, inf, nan]}

  - name: its gradient
    op: hardswish
    inputs: {x: {values: [1.5, -2]}}
    expect: {grad: {x: [1, -0.1666667]}}
