"""Prometheus metrics about scoring and chat. None is labelled by model, since callers choose those names."""

from prometheus_client import CollectorRegistry, Counter, Gauge


class ScoringMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, description: str) -> Counter:
            return Counter(f"prefloop_reward_{name}", description, registry=registry)

        def gauge(name: str, description: str, *labels: str) -> Gauge:
            return Gauge(f"prefloop_reward_{name}", description, labels, registry=registry)

        self.batches = counter("batches", "Batches run.")
        self.inputs = counter("inputs", "Inputs scored.")
        self.tokens = counter("tokens", "Tokens in the inputs scored.")
        self.positions = counter("positions", "The same, with a prefix that a batch shares counted once.")
        self.inputs_cut = counter("inputs_cut", "Inputs that were cut to fit.")
        self.inputs_escaped = counter("inputs_escaped", "Inputs in which a message spelt out a token of the template.")
        self.inputs_unwritten = counter("inputs_unwritten", "Inputs with tools or reasoning that the template omits.")
        self.abandoned = counter("abandoned_requests", "Requests whose client left before the answer.")
        self.loads = counter("model_loads", "Models loaded.")
        self.evictions = counter("model_evictions", "Models evicted.")
        self.waiting_inputs = gauge("waiting_inputs", "Inputs of the requests that are admitted and not yet answered.")
        self.models = gauge("models", "Models in memory.")
        self.weight_bytes = gauge("weight_bytes", "Weights in memory, shared ones counted once.", "device")
        self.cache_bytes = gauge("cache_bytes", "Memory that is set aside for policies' KV caches.", "device")
        self.replies = counter("chat_replies", "Replies sampled to their end.")
        self.prompt_tokens = counter("chat_prompt_tokens", "Tokens in the prompts of chat requests.")
        self.sampled_tokens = counter("chat_sampled_tokens", "Tokens sampled.")
        self.turns = counter("chat_turns", "Turns of sampling, each for all of one policy's running replies.")
        self.waiting_replies = gauge("chat_waiting_replies", "Replies of the requests that are not yet answered.")
