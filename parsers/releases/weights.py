"""Checks a model's tensors against the files beside them, in an order that gives one error for one cause."""

from __future__ import annotations

import re
from dataclasses import replace

from parsers.containers.json_values import Record, quoted
from parsers.model import Architecture, Model
from parsers.phrases import shape_text
from parsers.problems import Problem, RuleId
from parsers.releases import names
from parsers.releases.auxiliary import Auxiliary
from parsers.releases.configs import config_problems, is_for_transformers, label, named_architecture
from parsers.releases.folder import Collected, Folder
from parsers.releases.state_dicts import saving_problem
from parsers.releases.token_ids import embedding_rows, start_token_problem, tokenizer_problem
from parsers.releases.tokenizers import Tokenizer, read_tokenizer
from parsers.releases.weight_files import missing_index, opening_problem, preferred_weights
from parsers.upload import File
from parsers.weight_names import ADAPTER_STEM, TRANSFORMERS_STEMS, WeightsName, weights_name

_DAMAGE = (
    *(RuleId.CORRUPT, RuleId.UNRECOGNIZED, RuleId.LFS_POINTER, RuleId.LIMIT, RuleId.PATH_ESCAPE),
    *(RuleId.WEIGHTS_MISSING, RuleId.SIZE_MISMATCH, RuleId.CONFIG_MISMATCH, RuleId.AUDIT_FAILED),
)
_DAMAGED = "Fix the error in the weights first."


def _is_error(problem: Problem) -> bool:
    return problem.severity in (None, "error") and problem.rule not in (
        RuleId.INCOMPLETE,
        RuleId.UNUSED_WEIGHT,
    )


def _is_damaged(model: Model) -> bool:
    return any(_is_error(p) and (p.rule in _DAMAGE or not model.tensors) for p in model.problems)


def _unusable(model: Model, name: WeightsName, config: Record) -> Problem | None:
    adapter, own_code = name.stem == ADAPTER_STEM, bool(config.get("auto_map"))
    saved = saving_problem(model.files[0], model.tensors, adapter=adapter, own_code=own_code)
    return opening_problem(model, name) or saved


def check_adapter(model: Model, name: WeightsName, home: Folder) -> Architecture | None:
    config, file = home.config(names.ADAPTER_CONFIG), home.find(names.ADAPTER_CONFIG)
    if config is None or file is None:
        return None
    if not (kind := label(config.get("peft_type"))) or not re.fullmatch(r"[A-Z0-9_]+", kind):
        message = (
            f"peft_type in {file.path} is {quoted(config.get('peft_type'))}, so PEFT cannot load the adapter."
        )
        home.report(file.problem(RuleId.CONFIG_MISMATCH, message))
        return None
    if _is_damaged(model):
        return Architecture(kind, reason=_DAMAGED)
    if problem := _unusable(model, name, config):
        _report(model, home, {}, [problem])
        return Architecture(kind, reason=_DAMAGED)
    if kind != "LORA":
        return Architecture(kind, reason="Of PEFT's adapters, only LoRA is compared with its config.")
    from parsers.releases.lora import lora_problem

    problem = lora_problem(config, file, model.files[0], model.tensors)
    _report(model, home, {}, [problem] if problem else [])
    unchecked = problem.message if problem and problem.rule == RuleId.INCOMPLETE else None
    return Architecture(kind, checked=not unchecked, reason=unchecked)


def check_weights(
    model: Model, home: Folder, config: Record, auxiliary: Auxiliary, module: str | None
) -> Architecture | None:
    """`module` is the class that sentence-transformers loads the folder with, if it does."""
    entry, file, named = model.files[0], home.find(names.CONFIG), named_architecture(config)
    if file is None or not config:
        return None
    if not home.strict:
        home.collected.problems.extend(filter(None, [missing_index(entry)]))
        return named and replace(named, reason=f"transformers does not look for weights named {entry.name}.")
    if _is_damaged(model):
        return named and replace(named, reason=_DAMAGED)
    name, is_transformers = weights_name(entry.name), is_for_transformers(config)
    has_loader = is_transformers or module or "_class_name" in config or not model.tensors
    checked = False
    reason: str | None = "Only the classes of transformers are compared with their config."
    problems: list[Problem] = []
    if name is None:
        reason = "An exported graph is checked by its own shapes."
    elif has_loader and (problem := _unusable(model, name, config)):
        problems, reason = [problem], _DAMAGED
    elif module == "Dense":
        problems = _dense_problems(model, config, file)
    elif _has_mlx_layout(model, config):
        reason = "MLX lays out these tensors in its own way."
    elif is_transformers and name.stem in TRANSFORMERS_STEMS:
        from parsers.architectures import compare

        task = auxiliary.configs.get(names.ENCODER_CONFIG, {}).get("transformer_task", "feature-extraction")
        head_optional = module == "Transformer" and task == "feature-extraction"
        compared, problems = compare(config, file, model.tensors, head_optional=head_optional)
        checked, reason = compared.checked, compared.reason
        if not any(map(_is_error, problems)):
            problems += config_problems(config, file, checked)
        _check_absent_adapter(home)
    if is_transformers and not any(map(_is_error, problems)):
        problems += _token_problems(model, home, config, auxiliary, whole=name is not None)
    _report(model, home, config, problems)
    return named and replace(named, checked=checked, reason=reason)


def _has_mlx_layout(model: Model, config: Record) -> bool:
    """MLX reorders the axes of convolutions and stacks experts. Packed weights are compared by name alone."""
    is_plain = "quantization" in config and all(len(tensor.shape) <= 2 for tensor in model.tensors)
    return model.metadata.get("format") == "mlx" and not is_plain


def _token_problems(
    model: Model, home: Folder, config: Record, auxiliary: Auxiliary, whole: bool
) -> list[Problem]:
    if not (rows := embedding_rows(config, model.tensors, whole)):
        return []
    tokenizer = _pipeline_tokenizer(home) or auxiliary.tokenizer
    read = {names.CONFIG: config, names.GENERATION_CONFIG: auxiliary.configs.get(names.GENERATION_CONFIG, {})}
    configs = {file: values for name, values in read.items() if (file := home.find(name))}
    found = (tokenizer_problem(tokenizer, rows), start_token_problem(configs, model.tensors, rows))
    problems = [problem for problem in found if problem]
    return [problem for problem in problems if _is_error(problem)][:1] or problems


def _pipeline_tokenizer(home: Folder) -> Tokenizer | None:
    """A pipeline feeds text_encoder_2 from tokenizer_2. Damage in it is reported with the pipeline."""
    if not (home.name.startswith("text_encoder") and home.parent and home.parent.find(names.PIPELINE_INDEX)):
        return None
    folder = replace(home.parent.below(home.name.replace("text_encoder", "tokenizer")), collected=Collected())
    tokenizer = read_tokenizer(folder)
    home.collected.files.extend(folder.collected.files)
    return tokenizer


def _dense_problems(model: Model, config: Record, file: File) -> list[Problem]:
    shape = (config.get("out_features"), config.get("in_features"))
    weight = next((tensor for tensor in model.tensors if tensor.name == "linear.weight"), None)
    if weight is None:
        return [model.files[0].problem(RuleId.WEIGHTS_MISSING, f"{model.files[0].path} lacks linear.weight.")]
    if weight.shape == shape:
        return []
    message = (
        f"linear.weight is {shape_text(weight.shape)}, but out_features and in_features in {file.path} are "
        f"{quoted(list(shape))}."
    )
    return [weight.problem(RuleId.SHAPE_MISMATCH, message)]


def _check_absent_adapter(home: Folder) -> None:
    if not home.find(names.ADAPTER_CONFIG) or any(f.name.startswith(ADAPTER_STEM) for f in home.listing()):
        return
    if "peft_type" in (home.config(names.ADAPTER_CONFIG) or {}):
        path = home.path(names.ADAPTER_CONFIG)
        message = (
            f"{path} has no adapter weights beside it. Where PEFT is installed, transformers looks for them, "
            "and fails."
        )
        hint = "If the adapter was merged into the weights, delete its config."
        home.report(Problem(RuleId.CONFIG_MISMATCH, message, hint, path), needed=False)


def _report(model: Model, home: Folder, config: Record, problems: list[Problem]) -> None:
    preferred = preferred_weights(model, home, config) if any(map(_is_error, problems)) else None
    for problem in problems:
        if preferred and _is_error(problem):
            note = f"Loaders take {preferred.name} and not {model.files[0].name}, unless they are told to."
            home.report(replace(problem, message=f"{problem.message} {note}"), needed=False)
        else:
            home.report(problem)
