"""The bundled backends. Importing this loads no tensor library."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Bundled:
    adapter: str  # "module:class", inside this package
    needs: tuple[str, ...] = ()  # modules; if one is missing, the backend is not installed
    extra: str = ""  # of opconform, which installs them
    by_default: bool = True  # runs when no backend is named


BUNDLED = {
    "reference": Bundled("reference_adapter:ReferenceAdapter"),
    "numpy": Bundled("numpy_adapter:NumpyAdapter"),
    "torch": Bundled("torch_adapter:TorchAdapter", ("torch",), "torch"),
    "triton": Bundled("triton_adapter:TritonAdapter", ("torch", "triton"), "triton"),
    "torch-compile": Bundled("torch_compile_adapter:TorchCompileAdapter", ("torch",), "torch", False),
    "paddle": Bundled("paddle_adapter:PaddleAdapter", ("paddle",), "paddle"),
    "paddle-static": Bundled("paddle_adapter:PaddleStaticAdapter", ("paddle",), "paddle"),
    "paddle-phi": Bundled("paddle_adapter:PaddlePhiAdapter", ("paddle",), "paddle"),
    "executorch": Bundled("executorch_adapter:ExecuTorchAdapter", ("executorch.runtime",), "executorch"),
    "onednn": Bundled("onednn_adapter:OneDnnAdapter", (), "onednn"),
    "jax": Bundled("jax_adapter:JaxAdapter", ("jax",), "jax"),
    "onnxruntime": Bundled("onnxruntime_adapter:OnnxRuntimeAdapter", ("onnx", "onnxruntime"), "onnxruntime"),
}

# `array-api:MODULE` makes this class with the module's name as a second argument.
ARRAY_API = "array_api_adapter:ArrayApiAdapter"
