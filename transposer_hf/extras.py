"""Which extra brings a module that is missing."""

EXTRAS = {  # any other module is in `train`
    **dict.fromkeys(("matplotlib", "seaborn"), "plots"),
    **dict.fromkeys(("onnx", "onnxruntime", "onnxscript"), "export"),
}


def install_hint(error: ModuleNotFoundError, command: str) -> str:
    extra = {"export": "export", "inspect": "plots"}.get(command)  # each includes `train`
    extra = extra or EXTRAS.get(str(error.name).partition(".")[0], "train")
    return f'{error}. `{command}` needs the {extra} extra. In a clone, run: pip install ".[{extra}]"'
