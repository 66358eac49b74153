"""Record three published models, and count the calls that each backend then judges.

    python benchmarks/recorded_models.py [-b BACKEND]...

It needs `transformers`, and downloads the weights from Hugging Face.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import torch
import transformers

import opconform
from opconform.casefile import load_cases


def distilgpt2():
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, use_kernels=False)
    tokens = transformers.AutoTokenizer.from_pretrained(name)("A kernel is right if", return_tensors="pt")
    return lambda: model(**tokens)


def resnet18():
    """timm's weights, in the same network as transformers has it, so that torchvision is not needed."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    shape = {
        "depths": [2] * 4,
        "hidden_sizes": [64, 128, 256, 512],
        "layer_type": "basic",
        "num_labels": 1000,
    }
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(**shape)).eval()
    model.load_state_dict({_renamed(name): tensor for name, tensor in weights.items()})
    return lambda: model(torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0)))


def _renamed(name):
    *path, kind = name.split(".")
    if path == ["fc"]:
        return f"classifier.1.{kind}"
    part = "convolution" if path[-1].startswith("conv") or path[-1] == "0" else "normalization"
    if len(path) == 1:
        return f"resnet.embedder.embedder.{part}.{kind}"
    inner = "shortcut" if path[2] == "downsample" else f"layer.{int(path[2][-1]) - 1}"
    return f"resnet.encoder.stages.{int(path[0][-1]) - 1}.layers.{path[1]}.{inner}.{part}.{kind}"


def whisper_tiny():
    model = transformers.WhisperForConditionalGeneration.from_pretrained(
        "openai/whisper-tiny", use_kernels=False
    )
    features = torch.randn(1, 80, 3000, generator=torch.Generator().manual_seed(0)) / 4
    return lambda: model(features, decoder_input_ids=torch.tensor([[50258, 50259, 50359, 50363]]))


def judged_calls(path, backends):
    """For each backend: the recorded calls with a verdict on either layout, those that fail, and all."""
    out = path.with_name("report")
    flags = [word for backend in backends for word in ("-b", backend)]
    command = [sys.executable, "-m", "opconform", "run", path, *flags, "--as", "torch", "--no-known"]
    subprocess.run([*command, "--out", out], stdout=subprocess.DEVNULL)
    counts = {case.id: int(case.note.split()[0].replace(",", "")) for case in load_cases(path)}
    verdicts = defaultdict(set)
    for result in map(json.loads, (out / "results.jsonl").read_text().splitlines()[1:]):
        verdicts[result["backend"], result["case"].removesuffix(" contiguous")].add(result["verdict"])
    for backend in backends:
        own = {case: found for (name, case), found in verdicts.items() if name == backend}
        judged = [case for case, found in own.items() if found != {"unsupported"}]
        failed = [case for case in judged if own[case] - {"pass", "unsupported"}]
        lacking = sorted({case.partition("/")[0] for case in own.keys() - judged})
        share = sum([counts[case] for case in judged]) / sum([counts[case] for case in own])
        yield backend, share, failed, lacking


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("-b", action="append", dest="backends")
    backends = parser.parse_args().backends or ["torch", "executorch", "onnxruntime"]
    for load in (distilgpt2, resnet18, whisper_tiny):
        forward = load()
        with tempfile.TemporaryDirectory() as folder:
            with torch.no_grad(), opconform.record(folder, name=load.__name__, values=True) as recording:
                forward()
            for backend, share, failed, lacking in judged_calls(Path(recording.path), backends):
                print(f"  {backend}: {share * recording.share:.1%} judged; lacks {lacking}; fails {failed}")


if __name__ == "__main__":
    main()
