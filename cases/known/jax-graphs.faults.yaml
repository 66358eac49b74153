# Graphs of several ops under jit. Each was reproduced with jax 0.10.2 alone, on a CPU.
backend: jax
checked: "0.10.2"
device: cpu
faults:
  - id: jax-fused-product-misreads-later-rows
    title: A transposed matmul that is fused with a square and a sum is wrong from row 32,768 on
    depends_on: an x86-64 CPU, which is the only kind tried
    when: {steps: permute_dims > matmul > square > sum, any.dimensions: {min: 32769}}
    fails: {output: values, instead: returns garbage}
    why: >-
      Each step is right alone. Together, the results after the first 32,768 are those of other elements of x: with
      40,000 rows of 3, the last 7,232 are wrong.
    case:
      inputs:
        x: {shape: [32769, 3], fill: 1, set: [{at: [32768, 0], value: 5}, {at: [32768, 1], value: 5}]}
        m: {shape: [3, 3], fill: 1}
      steps:
        - {name: columns, op: permute_dims, inputs: {x: x}, args: {axes: [1, 0]}}
        - {name: product, op: matmul, inputs: {x: m, y: columns}}
        - {name: squares, op: square, inputs: {x: product}}
        - {name: total, op: sum, inputs: {x: squares}, args: {axis: 0}}
