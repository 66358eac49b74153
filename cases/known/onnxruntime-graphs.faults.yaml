# ONNX Runtime on graphs whose steps pass alone. Each was reproduced with onnxruntime 1.32.0 alone.
backend: onnxruntime
checked: "1.32.0"
faults:
  - id: onnxruntime-skips-casts-to-float16
    title: A Cast to float16 does not round if the next operator has no float16 kernel
    when: {steps: "astype:float16 > any"}
    fails: {instead: skips casts}
    why: >-
      The runtime puts a Cast to float32 before such an operator, and then removes it together with the model's own.
      So 2049, cast to float16, less 2048, is 1 and not 0.
    against_docs: "ONNX's Cast: the output has the type that `to` names"
    case:
      inputs:
        x: {values: [2049]}
        y: {dtype: float16, values: [2048]}
      steps:
        - {name: narrow, op: astype, inputs: {x: x}, args: {dtype: float16}}
        - {name: rest, op: subtract, inputs: {x: narrow, y: y}}

  - id: onnxruntime-batch-norm-overwrites-its-statistics
    title: BatchNormalization in training writes over its inputs, unless its statistics are outputs of the model
    when: {step: {op: batch_norm, args.training: true}}
    fails:
      - input-changed
      - when: {shared: [batch_norm.running_mean, batch_norm.running_var]}
        instead: returns garbage
    why: >-
      The kernel's running statistics share the memory of input_mean and input_var. So the caller's arrays change,
      and any other node that reads them may see the new values.
    against_docs: "ONNX's BatchNormalization: running_mean and running_var are outputs, and a value is assigned once"
    case:
      inputs:
        x: {values: [[1], [3]]}
        weight: {values: [1]}
        bias: {values: [0]}
        mean: {values: [0]}
        variance: {values: [1]}
      steps:
        - name: normal
          op: batch_norm
          inputs: {x: x, running_mean: mean, running_var: variance, weight: weight, bias: bias}
          args: {training: true}
