"""What is particular to each family of tasks, one file a family."""

from outrider.envs.families.atari import Atari
from outrider.envs.families.carracing import CarRacing
from outrider.envs.families.control import Batched, Box2D, ClassicControl, MuJoCo
from outrider.envs.families.crafter import Crafter
from outrider.envs.families.minigrid import MiniGrid, MiniGridOnPython, ObstructedMaze

FAMILIES = (
    MiniGridOnPython,
    ObstructedMaze,
    MiniGrid,
    Crafter,
    CarRacing,
    ClassicControl,
    Batched,
    Box2D,
    MuJoCo,
    Atari,
)
