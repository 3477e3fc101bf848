"""Generative models: a convolutional VAE, a DCGAN with a gradient penalty, and a vector quantiser."""

from dataclasses import dataclass

from jaxtyping import Float, Int

import shapegrad as sg
from shapegrad import Tensor, nn, optim
from shapegrad.nn import functional as F


@dataclass
class Posterior:
    mu: Float[Tensor, "b z"]
    logvar: Float[Tensor, "b z"]

    def sample(self) -> Float[Tensor, "b z"]:
        return self.mu + sg.randn_like(self.mu) * (0.5 * self.logvar).exp()

    def kl(self) -> Float[Tensor, "b"]:
        return -0.5 * sg.sum(1 + self.logvar - self.mu**2 - self.logvar.exp(), axis=1)


class VAE(nn.Module):
    def __init__(self, latent: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(1, 6, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(6, 10, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(10 * 7 * 7, 2 * latent),
        )
        self.decoder = nn.Sequential(
            nn.Linear(latent, 10 * 7 * 7),
            nn.Unflatten(1, (10, 7, 7)),
            nn.ConvTranspose2d(10, 6, 3, stride=2, padding=1, output_padding=1),
            nn.ReLU(),
            nn.ConvTranspose2d(6, 1, 4, stride=2, padding=1),
        )

    def encode(self, x: Float[Tensor, "b 1 28 28"]) -> Posterior:
        mu, logvar = self.encoder(x).chunk(2, axis=1)
        return Posterior(mu, logvar)

    def forward(self, x: Float[Tensor, "b 1 28 28"]) -> Float[Tensor, ""]:
        posterior = self.encode(x)
        logits = self.decoder(posterior.sample())
        error = F.binary_cross_entropy_with_logits(logits, x, reduction="none").sum(axis=(1, 2, 3))
        return (error + posterior.kl()).mean()


class Generator(nn.Module):
    def __init__(self, nz: int, ngf: int, classes: int) -> None:
        super().__init__()
        self.nz = nz
        self.label = nn.Embedding(classes, classes)

        def block(cin: int, cout: int, stride: int, padding: int) -> list[nn.Module]:
            return [nn.ConvTranspose2d(cin, cout, 4, stride, padding, bias=False), nn.BatchNorm2d(cout), nn.ReLU()]

        self.main = nn.Sequential(
            *block(nz + classes, ngf * 2, 1, 0), *block(ngf * 2, ngf, 2, 1), nn.ConvTranspose2d(ngf, 3, 4, 2, 1)
        )

    def forward(self, z: Float[Tensor, "b {self.nz}"], y: Int[Tensor, "b"]) -> Float[Tensor, "b 3 16 16"]:
        code = sg.concat([z, self.label(y)], axis=-1)
        return sg.tanh(self.main(code[..., None, None]))


class Critic(nn.Module):
    def __init__(self, ndf: int) -> None:
        super().__init__()
        self.main = nn.Sequential(
            nn.Conv2d(3, ndf, 4, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(ndf, ndf * 2, 4, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(ndf * 2, 1, 4, 1, 0),
        )

    def forward(self, image: Float[Tensor, "b 3 16 16"]) -> Float[Tensor, "b"]:
        return self.main(image).view(-1)


def critic_step(
    critic: Critic, generator: Generator, opt: optim.Optimizer, real: Float[Tensor, "b 3 16 16"], y: Int[Tensor, "b"]
) -> float:
    batch = real.shape[0]
    with sg.no_grad():
        fake = generator(sg.randn(batch, generator.nz), y)
    alpha = sg.rand(batch, 1, 1, 1)
    slope = sg.grad(lambda x: critic(x).sum())(alpha * real + (1 - alpha) * fake)
    penalty = (sg.sqrt((slope.reshape(batch, -1) ** 2).sum(axis=1)) - 1) ** 2
    loss = (critic(fake) - critic(real) + 10 * penalty).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    return float(loss.item())


class Quantizer(nn.Module):
    def __init__(self, codes: int, dim: int) -> None:
        super().__init__()
        self.dim = dim
        self.codebook = nn.Embedding(codes, dim)

    def forward(
        self, z: Float[Tensor, "b {self.dim} h w"]
    ) -> tuple[Float[Tensor, "b {self.dim} h w"], Int[Tensor, "b h w"]]:
        last = z.permute(0, 2, 3, 1)
        flat = last.reshape(-1, self.dim)
        w = self.codebook.weight
        distances = (flat**2).sum(axis=1, keepdims=True) + (w**2).sum(axis=1) - 2 * flat @ w.T
        indices = distances.argmin(axis=1)
        quantized = self.codebook(indices).view(last.shape)
        quantized = last + (quantized - last).detach()
        return quantized.permute(0, 3, 1, 2), indices.reshape(last.shape[:-1])


if __name__ == "__main__":
    VAE(11)(sg.rand(5, 1, 28, 28)).backward()
    judge = Critic(7)
    labels = sg.tensor([0, 1, 2, 3, 4])
    critic_step(judge, Generator(13, 11, 17), optim.Adam(judge.parameters()), sg.randn(5, 3, 16, 16), labels)
    Quantizer(13, 7)(sg.randn(5, 7, 3, 11))
