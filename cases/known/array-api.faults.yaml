# Libraries judged by the array API standard. Reproduced with array-api-strict 2.6.1 and NumPy 2.4.6 alone.
faults:
  - id: array-api-strict-scalar-axis
    title: Reductions of a 0-d array accept the axes 0 and -1
    backend: array-api:array_api_strict
    checked: "2.6.1"
    when:
      op: [sum, prod, amax, amin, argmax, argmin, any, all, count_nonzero]
      switch: scalar_axis
      axis_form: one
    fails: missing-error
    why: It hands the axis to NumPy, which lets those two through for backward compatibility.
    against_docs: "The array API standard, sum: a valid axis lies in [-N, N), and an invalid one must raise"
    case:
      op: sum
      inputs:
        x: {values: 3}
      args: {axis: 0}
      dialect: {scalar_axis: error}
      expect: {error: axis}
