# Graphs of several ops through Inductor. Each was reproduced with torch 2.13.0 alone, on a CPU.
backend: torch-compile
checked: "2.13.0"
faults:
  - id: torch-compile-flat-position-in-memory-order
    title: argmax and argmin over all axes count in the order of memory behind an elementwise op
    when: {steps: [elementwise > argmax, elementwise > argmin]}
    fails: {instead: counts positions in another order}
    why: >-
      Inductor orders the loops of the fused reduction by the input's strides, and gives the loop's counter. So
      (x.t() + 1).argmin() of [[5, 1, 7], [3, 9, 4]] is 1 and not 2.
    against_docs: "torch.argmin: if dim is None, the argmin of the flattened input is returned"
    case:
      inputs:
        x: {values: [[5, 3], [1, 9], [7, 4]], layout: transposed}
        one: {scalar: 1}
      steps:
        - {name: more, op: add, inputs: {x: x, y: one}}
        - {name: best, op: argmin, inputs: {x: more}}

  - id: torch-compile-skips-explicit-casts
    title: A cast to float16 or bfloat16 does not round if a later step is fused with it
    when: {steps: "astype:halves > any"}
    fails: {instead: skips casts}
    why: >-
      Inductor holds these dtypes in float32 inside a kernel, even behind a cast that was asked for. So
      x.half().float() of 2049 is 2049 and not 2048. The setting emulate_precision_casts turns that off.
    case:
      inputs:
        x: {values: [2049]}
      steps:
        - {name: narrow, op: astype, inputs: {x: x}, args: {dtype: float16}}
        - {name: wide, op: astype, inputs: {x: narrow}, args: {dtype: float32}}
