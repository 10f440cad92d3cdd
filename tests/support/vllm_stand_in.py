"""A process that stands in for `vllm serve`, on stock transformers and peft.

Like vLLM 0.32 it is an HTTP server with a child that holds the model, and it has vLLM's defaults and pitfalls: routes
that need their switch, log-probs from before the temperature, the model's own sampling defaults and EOS, and a prefix
cache that outlives a reload, as does a tied head that the files do not name.
Unlike vLLM it refuses a field that it does not know.

`--stand-in FOLDER` is its one flag of its own. It notes what it is asked in journal.jsonl there, and reads faults.json:
  start: "exit" | "hang" | "no_lora"   what happens in place of a start (for "no_lora", of one with adapters)
  start: "refuse_adapters"             it starts, and answers each adapter with a 500
  sampling: [fault, …]                 for each start in turn, at its third reply: "die", "kill_core", "hang", "slow"
  ignored_update: n                    the nth update is accepted and has no effect
"""

import argparse
import json
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError


class Completion(BaseModel, extra="forbid", strict=True):
    model: str
    prompt: list[int] = Field(min_length=1)
    max_tokens: int = Field(16, ge=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=-1)
    min_p: float | None = Field(None, ge=0, le=1)
    repetition_penalty: float | None = Field(None, gt=0)
    stop: list[str] = Field([], max_length=int(os.environ.get("VLLM_MAX_STOP_STRINGS", "4")))
    stop_token_ids: list[int] = []
    ignore_eos: bool = False
    skip_special_tokens: bool = True
    spaces_between_special_tokens: bool = True
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    return_token_ids: bool = False
    return_tokens_as_token_ids: bool = False
    cache_salt: str | None = Field(None, pattern=r"^[^@/\\]{1,128}$")


def parse_flags():
    parser = argparse.ArgumentParser("vllm", allow_abbrev=False)
    parser.add_argument("--stand-in", type=Path, required=True)
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("model")
    for name in ("--served-model-name", "--tokenizer"):
        parser.add_argument(name, required=True)
    parser.add_argument("--host", choices=["127.0.0.1"], required=True)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--dtype", choices=["auto", "float32", "bfloat16", "float16"], default="auto")
    parser.add_argument("--max-model-len", type=int, required=True)
    parser.add_argument("--tensor-parallel-size", type=int, default=1)
    parser.add_argument("--logprobs-mode", choices=["raw_logprobs", "processed_logprobs"], default="raw_logprobs")
    parser.add_argument("--generation-config", choices=["auto", "vllm"], default="auto")
    parser.add_argument("--max-lora-rank", type=int, choices=[1, 8, 16, 32, 64, 128, 256, 320, 512], default=16)
    for name in ("--enable-lora", "--trust-remote-code", "--disable-uvicorn-access-log"):
        parser.add_argument(name, action="store_true")
    return parser.parse_args()


class Core:
    def __init__(self, flags):
        import transformers

        self.flags, self.adapters, self.first_logits = flags, {}, {}
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(flags.tokenizer)
        self.base = None
        self.reload_weights(flags.model)
        own = Path(flags.model, "generation_config.json")
        self.defaults = json.loads(own.read_text()) if own.exists() and flags.generation_config == "auto" else {}

    def reload_weights(self, weights_path):
        import transformers

        config = json.loads(Path(weights_path, "config.json").read_text())
        family = getattr(transformers, config["architectures"][0])
        before = self.base
        self.base, found = family.from_pretrained(weights_path, dtype=self.flags.dtype, output_loading_info=True)
        if any(found.values()):
            raise ValueError(f"The checkpoint does not fit the model: {found}")
        if before and "lm_head.weight" not in Path(weights_path, "model.safetensors.index.json").read_text():
            self.base.lm_head = before.lm_head

    def load_adapter(self, name, path):
        import copy

        import peft

        config = json.loads(Path(path, "adapter_config.json").read_text())
        unsupported = ("use_dora", "modules_to_save", "trainable_token_indices")
        if config["r"] > self.flags.max_lora_rank or any(map(config.get, unsupported)):
            raise ValueError(f"This adapter is not supported: {config}")
        self.adapters[name] = peft.PeftModel.from_pretrained(copy.deepcopy(self.base), path)

    def copy_adapter(self, name):
        self.adapters[name] = [self.base, *self.adapters.values()][-1]

    def complete(self, fields):
        import torch

        request = Completion(**fields)
        model, ids, log_probs, reason = self.adapters.get(request.model, self.base), [], [], "length"
        generator = torch.Generator().manual_seed(torch.seed() if request.seed is None else request.seed)
        ends = {*request.stop_token_ids, *([] if request.ignore_eos else [self.tokenizer.eos_token_id])}
        choice = {"index": 0, "prompt_logprobs": None}
        while len(ids) < request.max_tokens and reason == "length":
            with torch.no_grad():
                logits = model(torch.tensor([request.prompt + ids])).logits[0].float()
            last = logits[-1]
            if not ids and request.prompt_logprobs is not None:
                scored = zip(request.prompt[1:], logits.log_softmax(-1), strict=False)
                choice["prompt_logprobs"] = [None, *({token: {"logprob": row[token].item()}} for token, row in scored)]
            elif not ids:
                last = self.first_logits.setdefault((request.model, request.cache_salt, *request.prompt), last)
            processed = self.processed(request, last)
            ids.append(torch.multinomial(processed.softmax(-1), 1, generator=generator).item())
            reported = last if self.flags.logprobs_mode == "raw_logprobs" else processed
            log_probs.append(reported.log_softmax(-1)[ids[-1]].item())
            text = self.tokenizer.decode(ids, skip_special_tokens=request.skip_special_tokens)
            if ids[-1] in ends or any(each in text for each in request.stop):
                reason = "stop"
        choice["logprobs"] = None if request.logprobs is None else {"token_logprobs": log_probs}
        return choice | {"text": text, "finish_reason": reason, "token_ids": ids if request.return_token_ids else None}

    def processed(self, request, logits):
        from transformers import TopKLogitsWarper, TopPLogitsWarper

        given = {"temperature": 1.0, "top_k": 0, "top_p": 1.0} | self.defaults | request.model_dump(exclude_none=True)
        top_k = given["top_k"] if given["temperature"] else 1
        logits = logits[None] / (given["temperature"] or 1)
        logits = TopKLogitsWarper(top_k)(None, logits) if top_k > 0 else logits
        return (TopPLogitsWarper(given["top_p"])(None, logits) if given["top_p"] < 1 else logits)[0]


def run_core(flags, pipe):
    """It does not end by itself when the server does. A fork that has the libraries computes for it, while it lives."""
    sys.path.append(str(Path(__file__).parents[2]))
    from tests.support.forks import fork

    model = fork((flags.stand_in / "template").read_text(), "tests.support.vllm_stand_in:compute", flags)
    while True:
        if isinstance(answer := model.recv(), SystemExit):
            raise answer
        pipe.send(answer)
        model.send(pipe.recv())


def compute(pipe, flags):
    try:
        core = Core(flags)
    except Exception:
        return pipe.send(SystemExit(traceback.format_exc()))
    pipe.send(None)
    while True:
        method, arguments = pipe.recv()
        try:
            pipe.send(getattr(core, method)(*arguments))
        except Exception as error:
            pipe.send(RuntimeError(repr(error)))


class Server(ThreadingHTTPServer):
    request_queue_size = 2048

    def __init__(self, flags):
        super().__init__((flags.host, flags.port), Handler, bind_and_activate=False)
        self.server_bind()
        self.flags, self.lock, self.adapters = flags, threading.Lock(), set()
        self.replies = self.tokens = self.updates = 0
        self.journal = flags.stand_in / "journal.jsonl"
        starts = self.journal.read_text().count('"route": "start"') if self.journal.exists() else 0
        self.faults = json.loads((flags.stand_in / "faults.json").read_text())
        self.fault = dict(enumerate(self.faults.get("sampling", []))).get(starts)

    def note(self, route, **entry):
        with self.journal.open("a") as file:
            file.write(json.dumps({"route": route} | entry) + "\n")

    def start(self):
        fault = self.faults.get("start")
        self.pipe, theirs = multiprocessing.Pipe()
        target, arguments = (time.sleep, [600]) if fault == "hang" else (run_core, [self.flags, theirs])
        self.core = multiprocessing.get_context("fork").Process(target=target, args=arguments)
        self.core.start()
        self.note("start", argv=sys.argv[1:], environment=dict(os.environ), pids=[os.getpid(), self.core.pid])
        if fault == "exit" or (fault == "no_lora" and self.flags.enable_lora):
            print("ValueError:", "No room for the cache." if fault == "exit" else "Tiny does not support LoRA yet.")
            print("RuntimeError: Engine core initialization failed. See root cause above.", flush=True)
            self.core.kill()
            os._exit(1)
        if fault != "hang":
            theirs.close()
        self.pipe.recv()
        self.server_activate()
        print("Application startup complete.")

    def ask(self, method, *arguments):
        self.pipe.send((method, arguments))
        if isinstance(answer := self.pipe.recv(), Exception):
            raise answer
        return answer

    def post(self, route, body):
        self.note(route, body=body)
        adapters = self.flags.enable_lora and os.environ.get("VLLM_ALLOW_RUNTIME_LORA_UPDATING") == "1"
        if route == "/v1/completions":
            return self.complete(Completion.model_validate(body))
        if route == "/v1/load_lora_adapter" and adapters:
            if (name := body["lora_name"]) in {*self.adapters, self.flags.served_model_name}:
                return 400, "That name is taken."
            if self.faults.get("start") == "refuse_adapters":
                return 500, "The adapter has unexpected modules."
            self.ask("copy_adapter", name) if self.ignores() else self.ask("load_adapter", name, body["lora_path"])
            self.adapters.add(name)
            return 200, "Success"
        if route == "/v1/unload_lora_adapter" and adapters and body["lora_name"] in self.adapters:
            self.adapters.remove(body["lora_name"])
            return 200, "Success"
        if route == "/collective_rpc" and os.environ.get("VLLM_SERVER_DEV_MODE") == "1":
            if not self.ignores():
                self.ask(body["method"], body["kwargs"]["weights_path"])
            return 200, {"results": [None]}
        return 404, {"detail": "Not Found"}

    def ignores(self):
        self.updates += 1
        return self.updates == self.faults.get("ignored_update")

    def complete(self, request):
        if request.model not in {*self.adapters, self.flags.served_model_name}:
            return 404, {"error": {"message": "There is no such model."}}
        if len(request.prompt) + request.max_tokens > self.flags.max_model_len:
            return 400, {"error": {"message": "That is beyond the context length."}}
        self.replies += request.prompt_logprobs is None
        if self.replies == 3:
            self.misbehave()
        return 200, {"model": request.model, "choices": [self.ask("complete", request.model_dump())]}

    def misbehave(self):
        if self.fault in ("die", "kill_core"):
            os.kill(os.getpid() if self.fault == "die" else self.core.pid, signal.SIGKILL)
        for _ in range({"hang": 6000, "slow": 55}.get(self.fault, 0)):
            time.sleep(0.1)
            self.tokens += self.fault == "slow"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        pages = {
            "/v1/models": {"data": [{"id": name} for name in (server.flags.served_model_name, *server.adapters)]},
            "/metrics": f'vllm:generation_tokens_total{{engine="0",model_name="tiny"}} {server.tokens:.1f}\n',
        }
        self.answer(200 if self.path in pages else 404, pages.get(self.path, ""))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            with self.server.lock:
                status, answer = self.server.post(self.path, body)
        except Exception as error:
            status, answer = 400 if isinstance(error, ValidationError) else 500, {"error": {"message": repr(error)}}
        self.answer(status, answer)

    def answer(self, status, content):
        data = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    server = Server(parse_flags())
    server.start()
    server.serve_forever()
