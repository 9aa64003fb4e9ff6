"""Policies made from other policies."""

from collections.abc import Iterator

from ave_agents.policies.game import Game
from ave_agents.policies.moves import Move
from ave_agents.policies.policy import Policy, model_of, seen_by
from ave_env.support import AVEError, digest, require_between


class Wrapper(Policy):
    """Plays under the settings of the policy inside it."""

    def __init__(self, policy: Policy, *identity: object) -> None:
        self.policy = policy
        self.privileged = policy.privileged
        self.glimpse_grid = policy.glimpse_grid
        self.env_settings = dict(policy.env_settings)
        self.model = model_of(policy)
        self.seen = seen_by(policy)
        self.fingerprint = policy.fingerprint and digest(*identity, policy.fingerprint)

    def innermost(self) -> Policy:
        return self.policy.innermost()


class Shuffled(Wrapper):
    """A policy's own steps, replayed on other scenes. Only a lead over this shows that it adapts."""

    gets_observations = False

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy, "shuffled")

    def choose_steps(self, game: Game) -> Iterator[Move]:
        yield from game.moves_on_partners(self.policy)


class StopWhenSure(Wrapper):
    """A sequential policy that ends its episode once the observer's confidence reaches a threshold."""

    def __init__(self, policy: Policy, threshold: float) -> None:
        require_between("The confidence to stop at", threshold, 0, 1)
        if policy.innermost().plans_ahead:
            raise AVEError(f"{type(policy).__name__} doesn't go glimpse by glimpse, so it can't stop early.")
        super().__init__(policy, "stop", threshold)
        self.threshold = threshold
        self.gets_observations = policy.gets_observations

    def choose_steps(self, game: Game) -> Iterator[Move]:
        if game.briefing.opening_tokens:  # The opening may be enough.
            yield Move.stop(game.confidence() >= self.threshold)
        for move in self.policy.choose_steps(game):
            yield move
            yield Move.stop(game.confidence() >= self.threshold)
