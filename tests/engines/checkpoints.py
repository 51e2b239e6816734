"""Tiny models made on the spot, whose every probability is known."""

import math
from itertools import pairwise

SPECIAL = ["<s>", "</s>", "<|system|>", "<|user|>", "<|assistant|>", "<|direct|>"]
WORDS = ["Yes", " yes", "YES", "No", " no", "Yesterday", "Not", "<think>", "</think>", "Hmm"]

TURNS = "{{ bos_token }}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}"
PLAIN = TURNS + "<|assistant|>"
SWITCHED = PLAIN + "{% if enable_thinking is false %}<|direct|>{% endif %}"

FIRST_TOKEN = {
    "Yes": 0.2,
    " yes": 0.07,
    "YES": 0.03,
    "No": 0.06,
    " no": 0.04,
    "Yesterday": 0.35,
    "Not": 0.25,
}
ANSWERING = {"<|assistant|>": FIRST_TOKEN, "<|direct|>": FIRST_TOKEN}
THINKING = ANSWERING | {
    "<|assistant|>": {"<think>": 1},
    "<think>": {"Hmm": 1},
    "Hmm": {"</think>": 1},
    "</think>": {"No": 1},
}


def save_checkpoint(folder, following=None, *, template=PLAIN, context=512, marks=(), head_size=16):
    """`following` gives the next token's probabilities after a token; by default the reply ends.

    Without it, the weights are random, so that every token of the prompt matters.
    """
    import torch
    from transformers import GenerationConfig, LlamaConfig, LlamaForCausalLM

    tokenizer = byte_tokenizer(template, marks)
    size = 288  # more outputs than tokens, as real models have
    config = LlamaConfig(
        vocab_size=size,
        hidden_size=size,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=4,
        head_dim=head_size,
        max_position_embeddings=context,
        initializer_range=0.1,
        rms_norm_eps=1e-12,
    )
    torch.manual_seed(0)
    model = LlamaForCausalLM(config).requires_grad_(False)
    if following:
        # One-hot embeddings pass the silenced layer, so the head is a table of log-probabilities.
        model.model.embed_tokens.weight.copy_(torch.eye(size))
        model.model.layers[0].self_attn.o_proj.weight.zero_()
        model.model.layers[0].mlp.down_proj.weight.zero_()
        table = torch.full((size, size), -50.0)
        table[tokenizer.eos_token_id] = 0
        for token, probabilities in following.items():
            column = table[:, _id(tokenizer, token)].fill_(-50.0)
            for follower, probability in probabilities.items():
                column[_id(tokenizer, follower)] = math.log(probability)
        model.lm_head.weight.copy_(table / math.sqrt(size))
    # Defaults of the model's own, which an engine must not apply.
    model.generation_config = GenerationConfig(
        eos_token_id=tokenizer.eos_token_id, do_sample=True, top_k=1, repetition_penalty=5.0
    )
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return f"hf/{folder}"


def save_multimodal(folder, family, head_size=16):
    """A text model with random weights, beside a vision tower."""
    import torch
    import transformers

    sizes = {"intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = sizes | {"vocab_size": 288, "hidden_size": 64, "num_key_value_heads": 2}
    text |= {"head_dim": head_size, "max_position_embeddings": 512, "initializer_range": 0.1}
    vision = sizes | {"hidden_size": 32, "image_size": 32, "patch_size": 2}
    config = getattr(transformers, f"{family}Config")
    inner = {"Mistral3": ("mistral", "pixtral"), "Llava": ("llama", "clip_vision_model")}
    for part, kind in zip((text, vision), inner.get(family, ()), strict=False):
        part["model_type"] = kind
    torch.manual_seed(0)
    model = getattr(transformers, f"{family}ForConditionalGeneration")(
        config(text_config=text, vision_config=vision, image_token_index=287)
    )
    tokenizer = byte_tokenizer()
    model.generation_config = transformers.GenerationConfig(eos_token_id=tokenizer.eos_token_id)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model.eval()


def save_adapter(base, folder, *, merged):
    """A LoRA adapter with random weights, and the whole model that it amounts to."""
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    config = LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base), config)
    model.save_pretrained(folder)
    model.merge_and_unload().save_pretrained(merged)
    byte_tokenizer().save_pretrained(merged)


def thinker(folder, *steps):
    """Writes `steps`, each one token, and then says No."""
    chain = ["<|assistant|>", *steps, "No"]
    following = {token: {follower: 1} for token, follower in pairwise(chain)}
    return save_checkpoint(folder, following, marks=[step for step in steps if step not in WORDS])


def _id(tokenizer, token):
    (id_,) = tokenizer.encode(token, add_special_tokens=False)
    return id_


def byte_tokenizer(template=PLAIN, marks=()):
    """One token to a byte. Like Llama's, it adds a BOS of its own to the template's."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({sign: id_ for id_, sign in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(SPECIAL)
    backend.add_tokens(WORDS)
    backend.add_special_tokens(list(marks))
    backend.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", backend.token_to_id("<s>"))]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
    )
