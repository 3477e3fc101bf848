"""A BERT-style encoder as model hubs write them: a plain config class, small modules, an output record."""

import math
from dataclasses import dataclass
from typing import Optional, Tuple, Union

from jaxtyping import Float, Int

import shapegrad as sg
from shapegrad import Tensor, nn

ACT2FN = {"gelu": nn.GELU, "relu": nn.ReLU}


class BertConfig:
    def __init__(
        self,
        vocab_size: int = 30522,
        hidden_size: int = 768,
        num_hidden_layers: int = 12,
        num_attention_heads: int = 12,
        intermediate_size: int = 3072,
        max_position_embeddings: int = 512,
        num_labels: int = 2,
        hidden_act: str = "gelu",
    ) -> None:
        self.vocab_size = vocab_size
        self.hidden_size = hidden_size
        self.num_hidden_layers = num_hidden_layers
        self.num_attention_heads = num_attention_heads
        self.intermediate_size = intermediate_size
        self.max_position_embeddings = max_position_embeddings
        self.num_labels = num_labels
        self.hidden_act = hidden_act


@dataclass
class ClassifierOutput:
    logits: Float[Tensor, "batch labels"]
    loss: Optional[Float[Tensor, ""]] = None


class BertEmbeddings(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.word_embeddings = nn.Embedding(config.vocab_size, config.hidden_size)
        self.position_embeddings = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, eps=1e-12)
        self.register_buffer("position_ids", sg.arange(config.max_position_embeddings).expand((1, -1)))

    def forward(self, input_ids: Int[Tensor, "batch seq"]) -> Float[Tensor, "batch seq hidden"]:
        embeddings = self.word_embeddings(input_ids)
        embeddings += self.position_embeddings(self.position_ids[:, : input_ids.shape[1]])
        return self.LayerNorm(embeddings)


class BertSelfAttention(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        if config.hidden_size % config.num_attention_heads != 0:
            raise ValueError("the hidden size is not a multiple of the number of attention heads")
        self.num_attention_heads = config.num_attention_heads
        self.attention_head_size = int(config.hidden_size / config.num_attention_heads)
        self.all_head_size = self.num_attention_heads * self.attention_head_size
        self.query, self.key, self.value = (nn.Linear(config.hidden_size, self.all_head_size) for _ in range(3))

    def transpose_for_scores(self, x: Tensor) -> Tensor:
        new_shape = x.shape[:-1] + (self.num_attention_heads, self.attention_head_size)
        return x.view(new_shape).permute(0, 2, 1, 3)

    def forward(
        self,
        hidden_states: Float[Tensor, "batch seq hidden"],
        attention_mask: Union[Float[Tensor, "batch 1 1 seq"], None] = None,
    ) -> Tuple[Float[Tensor, "batch seq hidden"], Float[Tensor, "batch heads seq seq"]]:
        query = self.transpose_for_scores(self.query(hidden_states))
        key = self.transpose_for_scores(self.key(hidden_states))
        value = self.transpose_for_scores(self.value(hidden_states))
        scores = sg.matmul(query, key.transpose(-1, -2)) / math.sqrt(self.attention_head_size)
        if attention_mask is not None:
            scores = scores + attention_mask
        probs = nn.functional.softmax(scores, axis=-1)
        context = sg.matmul(probs, value).permute(0, 2, 1, 3).contiguous()
        return context.view(*context.shape[:-2], self.all_head_size), probs


class BertLayer(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.attention = BertSelfAttention(config)
        self.intermediate = nn.Linear(config.hidden_size, config.intermediate_size)
        self.act = ACT2FN[config.hidden_act]()
        self.output = nn.Linear(config.intermediate_size, config.hidden_size)
        self.LayerNorm = nn.LayerNorm(config.hidden_size)

    def forward(self, hidden_states: Float[Tensor, "batch seq hidden"], mask: Optional[Tensor]) -> Tensor:
        attended = hidden_states + self.attention(hidden_states, attention_mask=mask)[0]
        return self.LayerNorm(self.output(self.act(self.intermediate(attended))) + attended)


class BertPreTrainedModel(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.config = config

    @staticmethod
    def extend_mask(mask: Tensor) -> Tensor:
        if mask.ndim == 3:
            extended = mask[:, None, :, :]
        elif mask.ndim == 2:
            extended = mask[:, None, None, :]
        else:
            raise ValueError(f"wrong shape for the attention mask: {mask.shape}")
        return (1.0 - extended.to(sg.float32)) * -1e4


class BertForSequenceClassification(BertPreTrainedModel):
    def __init__(self, config: BertConfig) -> None:
        super().__init__(config)
        self.embeddings = BertEmbeddings(config)
        self.layer = nn.ModuleList([BertLayer(config) for _ in range(config.num_hidden_layers)])
        self.pooler = nn.Linear(config.hidden_size, config.hidden_size)
        self.classifier = nn.Linear(config.hidden_size, config.num_labels)

    def forward(
        self,
        input_ids: Int[Tensor, "batch seq"],
        attention_mask: Optional[Int[Tensor, "batch seq"]] = None,
        labels: Optional[Int[Tensor, "batch"]] = None,
    ) -> ClassifierOutput:
        if attention_mask is None:
            attention_mask = sg.ones(input_ids.shape, dtype=sg.int64)
        hidden_states = self.embeddings(input_ids)
        for layer_module in self.layer:
            hidden_states = layer_module(hidden_states, self.extend_mask(attention_mask))
        logits = self.classifier(sg.tanh(self.pooler(hidden_states[:, 0])))
        loss = None
        if labels is not None:
            loss_fct = nn.CrossEntropyLoss()
            loss = loss_fct(logits.view(-1, self.config.num_labels), labels.view(-1))
        return ClassifierOutput(logits=logits, loss=loss)


if __name__ == "__main__":
    bert = BertForSequenceClassification(BertConfig(31, 33, 2, 3, 19, 17, 13))
    bert(sg.randint(0, 31, (5, 7)), labels=sg.randint(0, 13, (5,)))
