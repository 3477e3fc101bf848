"""Reinforcement learning: a duelling Q-network with a replay buffer, and PPO with a Gaussian policy."""

import copy
import itertools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

import shapegrad as sg
from shapegrad import Tensor, nn, optim
from shapegrad.nn import functional as F


def mlp(sizes: list[int], activation: type[nn.Module] = nn.Tanh) -> nn.Sequential:
    layers: list[nn.Module] = []
    for fan_in, fan_out in itertools.pairwise(sizes):
        layers += [nn.Linear(fan_in, fan_out), activation()]
    return nn.Sequential(*layers[:-1])


class Transition(NamedTuple):
    obs: Float[Tensor, "batch obs"]
    action: Int[Tensor, "batch"]
    reward: Float[Tensor, "batch"]
    next_obs: Float[Tensor, "batch obs"]
    done: Bool[Tensor, "batch"]


class ReplayBuffer:
    def __init__(self, capacity: int, obs_dim: int) -> None:
        self.obs = np.zeros((capacity, obs_dim), dtype=np.float32)
        self.actions = sg.zeros(capacity, dtype=sg.int64)
        self.rewards = sg.zeros(capacity)
        self.capacity = capacity

    def sample(self, count: int) -> Transition:
        rows = sg.randint(0, self.capacity - 1, (count,))
        obs = sg.from_numpy(self.obs)
        return Transition(obs[rows], self.actions[rows], self.rewards[rows], obs[rows + 1], self.rewards[rows] < 0)


class DuellingQ(nn.Module):
    def __init__(self, obs_dim: int, n_actions: int, hidden: int = 32) -> None:
        super().__init__()
        self.n_actions = n_actions
        self.trunk = mlp([obs_dim, hidden, hidden], nn.ReLU)
        self.value = nn.Linear(hidden, 1)
        self.advantage = nn.Linear(hidden, n_actions)

    def forward(self, obs: Float[Tensor, "*batch obs"]) -> Float[Tensor, "*batch {self.n_actions}"]:
        features = self.trunk(obs)
        advantage = self.advantage(features)
        return self.value(features) + advantage - advantage.mean(axis=-1, keepdims=True)


def td_loss(online: DuellingQ, batch: Transition, gamma: float = 0.99) -> Float[Tensor, ""]:
    target = copy.deepcopy(online)
    q = sg.take_along_axis(online(batch.obs), batch.action.unsqueeze(1), axis=1).squeeze(1)
    with sg.no_grad():
        best = target(batch.next_obs).max(axis=1)
        expected = batch.reward + gamma * best * ~batch.done
    return F.smooth_l1_loss(q, expected)


class ActorCritic(nn.Module):
    def __init__(self, obs_dim: int, act_dim: int, hidden_sizes: tuple[int, ...] = (19, 23)) -> None:
        super().__init__()
        self.actor = mlp([obs_dim, *hidden_sizes, act_dim])
        self.critic = mlp([obs_dim] + list(hidden_sizes) + [1])
        self.log_std = nn.Parameter(sg.zeros(1, act_dim))

    def log_prob(self, obs: Float[Tensor, "n obs"], action: Float[Tensor, "n act"]) -> Float[Tensor, "n"]:
        mean = self.actor(obs)
        log_std = self.log_std.expand_as(mean)
        z = (action - mean) / log_std.exp()
        return (-0.5 * z**2 - log_std - 0.5 * math.log(2 * math.pi)).sum(1)

    def value(self, obs: Float[Tensor, "... obs"]) -> Float[Tensor, "..."]:
        return self.critic(obs).squeeze(-1)


def advantages(
    rewards: Float[Tensor, "steps envs"], values: Float[Tensor, "steps+1 envs"], dones: Float[Tensor, "steps envs"]
) -> Float[Tensor, "steps envs"]:
    deltas = rewards + 0.99 * values[1:] * (1 - dones) - values[:-1]
    result = sg.zeros_like(rewards)
    running: Tensor | float = 0.0
    for t in range(rewards.shape[0] - 1, -1, -1):
        running = deltas[t] + 0.95 * (1 - dones[t]) * running
        result[t] = running
    return result


def ppo_update(
    agent: ActorCritic,
    opt: optim.Adam,
    obs: Float[Tensor, "steps envs obs"],
    actions: Float[Tensor, "steps envs act"],
    returns: Float[Tensor, "steps envs"],
    minibatch: int,
) -> dict[str, float]:
    b_obs, b_actions, b_returns = obs.flatten(0, 1), actions.reshape(-1, actions.shape[-1]), returns.reshape(-1)
    old = agent.log_prob(b_obs, b_actions).detach()
    order = sg.randperm(len(b_obs))
    for start in range(0, len(b_obs), minibatch):
        rows = order[start : start + minibatch]
        ratio = (agent.log_prob(b_obs[rows], b_actions[rows]) - old[rows]).exp()
        error = b_returns[rows] - agent.value(b_obs[rows])
        gain = error.detach()
        loss = -sg.minimum(ratio * gain, ratio.clamp(0.8, 1.2) * gain).mean() + 0.5 * error.square().mean()
        opt.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
        opt.step()
    return {"loss": float(loss)}


if __name__ == "__main__":
    td_loss(DuellingQ(7, 3), ReplayBuffer(29, 7).sample(5)).backward()
    policy = ActorCritic(7, 11)
    gains = advantages(sg.randn(5, 3), sg.randn(6, 3), sg.zeros(5, 3))
    ppo_update(policy, optim.Adam(policy.parameters()), sg.randn(5, 3, 7), sg.randn(5, 3, 11), gains, 13)
