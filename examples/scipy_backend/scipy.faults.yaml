# What the probes found in SciPy 1.17.1. Pass this file to `opconform run` with --known.
backend: scipy
versions: "<1.18"
checked: "1.17.1"
faults:
  - id: scipy-softmax-of-nothing
    title: softmax along an empty axis raises
    when: {op: softmax, length: 0}
    fails: {kind: unexpected-error, message: zero-size array}
    why: It starts with the maximum of each row, and NumPy refuses the maximum of no elements.
    case:
      op: softmax
      inputs:
        x: {shape: [2, 0], values: []}

  - id: scipy-logsumexp-of-empty-matrix
    title: logsumexp over every axis of an empty matrix raises
    when: {op: logsumexp, empty: true, ndim: {min: 2}, axis_count: {min: 2}}
    fails: {kind: unexpected-error, message: too many indices}
    why: It indexes the shape with the tuple of axes. An empty vector gives -inf, which is right.
    case:
      op: logsumexp
      inputs:
        x: {shape: [0, 1], values: []}

  - id: scipy-logsumexp-keeps-a-dimension
    title: logsumexp of a 0-d array with keepdims has a dimension
    when: {op: logsumexp, ndim: 0, args.keepdims: true}
    fails: shape
    why: It makes its input at least one-dimensional first.
    case:
      op: logsumexp
      inputs:
        x: {values: 3}
      args: {keepdims: true}
