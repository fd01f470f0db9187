"""The environments of a run. One task is open at a time, since some simulators allow no more."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Annotated, Any, Self

from threadpoolctl import threadpool_limits

from polyspan.envs.compatibility import check_compatible
from polyspan.envs.precision import check_float32
from polyspan.envs.residual import ResidualVecEnv
from polyspan.envs.tasks import Task
from polyspan.envs.vec_env import VecEnv
from polyspan.errors import InputError
from polyspan.policy.coding import Decoder
from polyspan.policy.domains import DOMAINS
from polyspan.policy.policy import Policy
from polyspan.settings import Bounds, choose
from polyspan.training.algorithms import ALGORITHMS, SAC
from polyspan.training.collect.dynamics import can_compile
from polyspan.training.config.memory import check_memory
from polyspan.training.config.profile import Profile
from polyspan.training.config.settings import Settings, random_play, shape_of, tuned_for
from polyspan.training.methods import METHODS
from polyspan.training.plugins import check_defaults
from polyspan.training.sac.limits import check_supported

Workers = Annotated[int, Bounds(0, 1024)] | None
TYPICAL_LENGTH = 200  # of an episode; only for judging whether workers pay


class Environments:
    def __init__(self, workers: int | None, start: Policy | None) -> None:
        self.workers, self.closing = workers, ExitStack()
        self.policy = start  # the one whose spaces and wrappers they must suit
        self.training: tuple[Task, VecEnv] | None = None
        self.profile: Profile | None = None  # of a task that is not built in

    def open_first(
        self, task: Task, settings_for: Callable[..., Settings], resuming: bool = False
    ) -> tuple[Settings, VecEnv]:
        """Return the settings too, since their defaults follow the environment.

        An environment object also brings its own `num_envs`.
        """
        settings = settings_for()
        if can_compile(task):
            check_float32(task)
        has_settings = tuned_for(task) or self.policy or resuming
        play = None if has_settings else random_play(task, settings)
        envs = self.for_training(task, settings, settings.budget)
        self.profile = None if tuned_for(task) else Profile.of(task, envs, play)
        num_envs = envs.num_envs if envs.num_envs != settings.algo.num_envs else None
        return settings_for(num_envs=num_envs, profile=self.profile), envs

    def for_training(self, task: Task, settings: Settings, budget: int) -> VecEnv:
        if not self.training or self.training[0] is not task:
            steps = budget if settings.steps else TYPICAL_LENGTH * budget
            options: dict[str, Any] = dict(steps=steps, workers=self.workers, randomise=True)
            envs = self._open(task, settings.algo.num_envs, **options)
            if self.policy and self.policy.residual:
                envs = ResidualVecEnv(envs, self.policy.residual)
            self.training = task, envs
            if settings.log_info:
                self.training[1].watch(settings.log_info)
        return self.training[1]

    def for_scoring(self, task: Task, episodes: int, settings: Settings) -> VecEnv:
        """New ones, since training leaves its own in mid-episode."""
        most = episodes if task.family else settings.algo.num_envs
        count = len(task.systems) or min(episodes, most)
        return self._open(task, count, randomise=not task.systems)

    def _open(self, task: Task, count: int, **options: Any) -> VecEnv:
        self.training = None
        self.closing.close()
        # NumPy's products here are tiny, and its idle threads would spin on the simulator's cores.
        self.closing.enter_context(threadpool_limits(1, "blas"))
        envs = self.closing.enter_context(task.open(count, **options))
        return check_compatible(self.policy, envs) if self.policy else envs

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.closing.close()


def check_trainable(settings: Settings, envs: VecEnv, start: Policy | None) -> None:
    """Refuse now whatever would only fail later."""
    if start:
        for name, value in shape_of(start).items():
            if getattr(settings.network, name) != value:
                raise InputError(
                    f"network.{name} must be that of the policy to start from: {value}"
                )
        if settings.network.history < start.history_length:
            raise InputError(
                "network.history must be at least that of the policy to start from: "
                f"{start.history_length}"
            )
    method = METHODS.name(settings.method)
    if callable(settings.method.domain):
        raise InputError(f"the domain of {method} is a function; decorate it with @property")
    distribution = Decoder(envs.action_space, not start or start.large_bounds).distribution
    for name, part in (ALGORITHMS.name(settings.algo), settings.algo), (method, settings.method):
        check_defaults(part)
        if refusal := part.refusal(distribution):
            raise InputError(f"{name} {refusal}, but the action space is {envs.action_space}")
    if isinstance(settings.algo, SAC):
        check_supported(settings.algo, settings.method, settings.network, envs.observation_space)
    choose(DOMAINS.name(settings.method.domain), DOMAINS.kinds, f"domain of {method}")
    check_memory(settings, envs)
