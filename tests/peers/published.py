"""Published models' files. They are fetched by name, as a mirror of the Hub may list none."""

from pathlib import Path

from huggingface_hub import hf_hub_download

GPT2, ROBERTA = "openai-community/gpt2", "FacebookAI/roberta-base"
PYTHIA, SMOLLM = "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M-Instruct"

COMMON = "config.json", "tokenizer.json", "tokenizer_config.json"
OTHERS = {
    GPT2: ("vocab.json", "merges.txt", "generation_config.json"),
    ROBERTA: ("vocab.json", "merges.txt"),
    PYTHIA: ("special_tokens_map.json",),
    SMOLLM: ("vocab.json", "merges.txt", "generation_config.json", "special_tokens_map.json"),
}


def published(name, *weights):
    """Its folder in the cache, with the configs, the tokenizer, and those files of weights."""
    paths = [hf_hub_download(name, file) for file in (*COMMON, *OTHERS[name], *weights)]
    return Path(paths[0]).parent
