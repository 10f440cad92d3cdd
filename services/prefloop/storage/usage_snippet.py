"""The program in a model card, which runs the model with stock libraries as Prefloop runs it."""

from prefloop.storage.manifest import Manifest

_PROMPT, _RESPONSE = "What is the capital of France?", "Paris."


def usage_snippet(manifest: Manifest, location: str) -> str:
    scoring, is_adapter = manifest.kind == "reward_model", manifest.weights == "lora"
    auto = f"Auto{'Peft' * is_adapter}ModelFor{'SequenceClassification' if scoring else 'CausalLM'}"
    trust = ["trust_remote_code=True"] if manifest.base.trust_remote_code else []
    arguments = ["path", "dtype=torch.float32", *(f"{k}={v!r}" for k, v in manifest.peft_arguments.items()), *trust]
    imported = ["AutoTokenizer"] if is_adapter else [auto, "AutoTokenizer"]
    setup = []
    if manifest.quantization:
        imported.append("BitsAndBytesConfig")
        arguments.append("quantization_config=quantization")
        setup = [f"quantization = BitsAndBytesConfig({_QUANTIZATION[manifest.quantization]})  # as in training"]
    lines = [
        "import torch",
        *([f"from peft import {auto}"] if is_adapter else []),
        f"from transformers import {', '.join(imported)}",
        "",
        f"path = {location!r}" + ("  # this folder" if location == "." else ""),
        *setup,
        f"tokenizer = AutoTokenizer.from_pretrained({', '.join(['path', *trust])})",
        f"model = {auto}.from_pretrained({', '.join(arguments)})",
        *(_scoring(manifest) if scoring else _generating(manifest)),
    ]
    return "\n".join(lines) + "\n"


_QUANTIZATION = {
    "4bit": "load_in_4bit=True, bnb_4bit_quant_type='nf4'",
    "8bit": "load_in_8bit=True, llm_int8_threshold=0.0",
}


def _options(manifest: Manifest) -> str:
    return f", **{manifest.text_format.options!r}" if manifest.text_format.options else ""


def _scoring(manifest: Manifest) -> list[str]:
    mode = manifest.text_format.mode
    padding = [
        "# The score is read at the last token that is not padding, and an adapter cannot set its base's pad token.",
        "model.config.get_text_config().pad_token_id = tokenizer.pad_token_id",
    ]
    inputs = {
        "chat": [
            "messages = [{'role': 'user', 'content': prompt}, {'role': 'assistant', 'content': response}]",
            f"inputs = tokenizer.apply_chat_template(messages, return_tensors='pt'{_options(manifest)})",
        ],
        "plain": [
            "ids = tokenizer(prompt + response).input_ids",
            "ids += [] if ids[-1] == tokenizer.eos_token_id else [tokenizer.eos_token_id]  # it is read at one EOS",
            "inputs = tokenizer.pad({'input_ids': [ids]}, return_tensors='pt')",
        ],
        "pair": ["inputs = tokenizer(prompt, response, return_tensors='pt')"],
    }
    return [
        *(padding if manifest.weights == "lora" and mode != "pair" else []),
        "",
        f"prompt, response = {_PROMPT!r}, {_RESPONSE!r}",
        *inputs[mode],
        "score = model(**inputs.to(model.device)).logits[0, 0].item()",
        "print(score)",
    ]


def _generating(manifest: Manifest) -> list[str]:
    system = manifest.system_prompt
    if manifest.text_format.mode == "chat":
        turns = [*([{"role": "system", "content": system}] if system else []), {"role": "user", "content": _PROMPT}]
        inputs = [
            f"messages = {turns!r}",
            "inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors='pt'"
            f"{_options(manifest)})",
        ]
    else:
        prompt = f"{system}\n\n{_PROMPT}" if system else _PROMPT
        inputs = [f"inputs = tokenizer({prompt!r}, return_tensors='pt')"]
    stop = manifest.stop_ids or "tokenizer.eos_token_id"
    return [
        "",
        *inputs,
        f"output = model.generate(**inputs.to(model.device), max_new_tokens=64, eos_token_id={stop})",
        "reply = tokenizer.decode(output[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)",
        "print(reply)",
    ]
