"""A recurrent translator with additive attention, time-major, and a tagger on a bidirectional LSTM."""

from typing import NamedTuple

import jaxtyping as jt

import shapegrad
from shapegrad import nn
from shapegrad.nn import functional


class Encoded(NamedTuple):
    outputs: jt.Float[shapegrad.Tensor, "src batch both"]
    hidden: jt.Float[shapegrad.Tensor, "batch dec"]


class Encoder(nn.Module):
    def __init__(self, vocab: int, emb: int, enc: int, dec: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab, emb, padding_idx=0)
        self.rnn = nn.GRU(emb, enc, bidirectional=True)
        self.fc = nn.Linear(enc * 2, dec)

    def forward(self, src: jt.Int[shapegrad.Tensor, "src batch"]) -> Encoded:
        outputs, hidden = self.rnn(self.embedding(src))
        last = shapegrad.concat((hidden[-2, :, :], hidden[-1, :, :]), axis=1)
        return Encoded(outputs, shapegrad.tanh(self.fc(last)))


class Attention(nn.Module):
    def __init__(self, enc: int, dec: int) -> None:
        super().__init__()
        self.attn = nn.Linear(enc * 2 + dec, dec)
        self.v = nn.Linear(dec, 1, bias=False)

    def forward(
        self,
        hidden: jt.Float[shapegrad.Tensor, "batch dec"],
        memory: jt.Float[shapegrad.Tensor, "src batch both"],
        mask: jt.Bool[shapegrad.Tensor, "batch src"],
    ) -> jt.Float[shapegrad.Tensor, "batch src"]:
        tiled = shapegrad.tile(hidden.unsqueeze(1), (1, memory.shape[0], 1))
        energy = shapegrad.tanh(self.attn(shapegrad.concat((tiled, memory.permute(1, 0, 2)), axis=2)))
        scores = self.v(energy).squeeze(2)
        return functional.softmax(scores.masked_fill(~mask, -1e10), axis=1)


class Decoder(nn.Module):
    def __init__(self, vocab: int, emb: int, enc: int, dec: int) -> None:
        super().__init__()
        self.vocab = vocab
        self.attention = Attention(enc, dec)
        self.embedding = nn.Embedding(vocab, emb)
        self.cell = nn.GRUCell(enc * 2 + emb, dec)
        self.out = nn.Linear(enc * 2 + dec + emb, vocab)

    def forward(
        self,
        token: jt.Int[shapegrad.Tensor, "batch"],
        hidden: jt.Float[shapegrad.Tensor, "batch dec"],
        memory: jt.Float[shapegrad.Tensor, "src batch both"],
        mask: jt.Bool[shapegrad.Tensor, "batch src"],
    ) -> tuple[jt.Float[shapegrad.Tensor, "batch {self.vocab}"], jt.Float[shapegrad.Tensor, "batch dec"]]:
        embedded = self.embedding(token)
        weights = self.attention(hidden, memory, mask).unsqueeze(1)
        context = (weights @ memory.transpose(0, 1)).squeeze(1)
        hidden = self.cell(shapegrad.concat((embedded, context), axis=1), hidden)
        return self.out(shapegrad.concat((hidden, context, embedded), axis=1)), hidden


class Seq2Seq(nn.Module):
    def __init__(self, src_vocab: int, trg_vocab: int, emb: int, enc: int, dec: int) -> None:
        super().__init__()
        self.encoder = Encoder(src_vocab, emb, enc, dec)
        self.decoder = Decoder(trg_vocab, emb, enc, dec)

    def forward(
        self, src: jt.Int[shapegrad.Tensor, "src batch"], trg: jt.Int[shapegrad.Tensor, "trg batch"], force: bool = True
    ) -> jt.Float[shapegrad.Tensor, "trg batch vocab"]:
        steps, batch = trg.shape
        outputs = shapegrad.zeros(steps, batch, self.decoder.vocab)
        memory, hidden = self.encoder(src)
        mask = (src != 0).permute(1, 0)
        token = trg[0, :]
        for t in range(1, steps):
            logits, hidden = self.decoder(token, hidden, memory, mask)
            outputs[t] = logits
            token = trg[t] if force else logits.argmax(1)
        return outputs


class Tagger(nn.Module):
    def __init__(self, vocab: int, emb: int, hidden: int, tags: int, layers: int, bidirectional: bool) -> None:
        super().__init__()
        self.hidden, self.layers, self.tags = hidden, layers, tags
        self.directions = 2 if bidirectional else 1
        self.embed = nn.Embedding(vocab, emb)
        self.lstm = nn.LSTM(emb, hidden, num_layers=layers, batch_first=True, bidirectional=bidirectional)
        self.head = nn.Linear(self.directions * hidden, tags)

    def forward(self, words: jt.Int[shapegrad.Tensor, "b t"]) -> jt.Float[shapegrad.Tensor, "b t {self.tags}"]:
        h0 = shapegrad.zeros(self.layers * self.directions, words.shape[0], self.hidden)
        out, (_h, _c) = self.lstm(self.embed(words), (h0, shapegrad.zeros_like(h0)))
        return functional.log_softmax(self.head(out), axis=2)


if __name__ == "__main__":
    source, target = shapegrad.randint(1, 29, (7, 5)), shapegrad.randint(1, 29, (3, 5))
    translator = Seq2Seq(29, 31, 11, 13, 17)
    translator(source, target).sum().backward()
    translator(source, target, force=False)
    Tagger(29, 11, 13, 17, 3, True)(source)
    Tagger(29, 11, 13, 17, 3, False)(source)
