"""Control tasks with vector observations, which both back ends run alike."""

from typing import Any, ClassVar

from outrider.envs.families.base import Env, Family


class ClassicControl(Family):
    ids = r"CartPole-v[01]|Pendulum-v1|MountainCar(Continuous)?-v0|Acrobot-v1"
    default_preset = "classic"
    worth_threads = False
    same_on_envpool = True


class Batched(Family):
    ids = r"outrider/Hover-v0"
    default_preset = "batched"


class Box2D(Family):
    ids = r"(LunarLander(Continuous)?|BipedalWalker(Hardcore)?)-v3"
    needs: ClassVar = {"Box2D": "gymnasium[box2d]"}
    default_preset = "box2d"
    same_on_envpool = True


class MuJoCo(Family):
    ids = (
        r"(Ant|HalfCheetah|Hopper|Humanoid(Standup)?|Inverted(Double)?Pendulum|Pusher|Reacher"
        r"|Swimmer|Walker2d)-v[45]"
    )
    needs: ClassVar = {"mujoco": "gymnasium[mujoco]"}
    default_preset = "mujoco"
    same_on_envpool = True

    def make(self) -> Env:
        kwargs = {k: v for k, v in self.settings.kwargs.items() if k != "post_constraint"}
        return self._make(self.id, kwargs)  # that option is EnvPool's alone

    def pool_task(self) -> tuple[str, dict[str, Any]]:
        pool_id, options = super().pool_task()
        if self.id.startswith("Humanoid"):
            options = {"post_constraint": True, **options}  # or the contact forces in -v4 are 0
        return pool_id, options
