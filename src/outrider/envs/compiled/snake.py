"""Snake, as a compiled simulator."""

import numpy as np
from gymnasium import spaces

from outrider.envs.compiled.env import CompiledEnv
from outrider.errors import UsageError
from outrider.types import Array

# The state is these numbers, and then for each cell the time at which the head last entered it.
X, Y, HEADING, LENGTH, FOOD, TIME, FED_AT, CELLS = range(8)
HEADINGS = (0, -1), (1, 0), (0, 1), (-1, 0)
SIGHT, PIXELS = 3, 24  # the cells that it sees to each side; the side of a cell in a picture


class Snake(CompiledEnv):
    """Turn left, go on, or turn right. Food pays 1 and makes the snake longer, and a crash costs 1.

    The snake sees the cells around its head, the way to the food, and its own length. It starves
    after two steps without food for each cell of the board. To fill a third of it is a success.

    Args:
        side: Of the square board, in cells.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012 (Gymnasium's type)
    observation_space = spaces.Box(-1, 1, ((2 * SIGHT + 1) ** 2 + 3,), np.float32)
    action_space = spaces.Discrete(3)

    def __init__(self, side: int = 10, render_mode: str | None = None) -> None:
        if not isinstance(side, int) or not 4 <= side <= 100:
            raise UsageError("side should be a whole number, 4 to 100. Check --env-kwargs.")
        self.side, self.area, self.render_mode = side, side * side, render_mode
        self.state_size, self.max_episode_steps = CELLS + self.area, self.area**2

    def reset_state(self, state: Array, rng: np.random.Generator) -> None:
        state[X] = state[Y] = self.side // 2
        state[LENGTH] = state[TIME] = state[FED_AT] = 3
        state[CELLS + self.side // 2 * (self.side + 1)] = state[TIME]
        self.place_food(state, rng)

    def step_state(self, state: Array, action: int, rng: np.random.Generator) -> tuple[float, bool]:
        state[HEADING] = (state[HEADING] + action - 1) % 4
        dx, dy = HEADINGS[int(state[HEADING])]
        x, y = int(state[X]) + dx, int(state[Y]) + dy
        if self.blocked_for(state, x, y) > 1:  # the tail's last cell moves out of the way
            return -1.0, True
        state[X], state[Y], state[TIME] = x, y, state[TIME] + 1
        state[CELLS + y * self.side + x] = state[TIME]
        if y * self.side + x != state[FOOD]:
            return 0.0, state[TIME] - state[FED_AT] >= 2 * self.area
        state[LENGTH], state[FED_AT] = state[LENGTH] + 1, state[TIME]
        if state[LENGTH] == self.area:
            return 1.0, True
        self.place_food(state, rng)
        return 1.0, False

    def observe(self, state: Array, out: Array) -> None:
        (dx, dy), x, y, i = HEADINGS[int(state[HEADING])], int(state[X]), int(state[Y]), 3
        food_x, food_y = state[FOOD] % self.side - x, state[FOOD] // self.side - y
        out[0] = (food_x * dx + food_y * dy) / self.side  # ahead
        out[1] = (food_y * dx - food_x * dy) / self.side  # to the right
        out[2] = state[LENGTH] / self.area
        for ahead in range(-SIGHT, SIGHT + 1):
            for right in range(-SIGHT, SIGHT + 1):
                steps = self.blocked_for(
                    state, x + ahead * dx - right * dy, y + ahead * dy + right * dx
                )
                out[i], i = steps / (steps + 2), i + 1

    def is_success(self, state: Array) -> bool:
        return bool(3 * state[LENGTH] >= self.area)

    def blocked_for(self, state: Array, x: int, y: int) -> float:
        """Return for how many more steps the body covers a cell. A wall outlasts any body."""
        if not (0 <= x < self.side and 0 <= y < self.side):
            return float(self.area)
        return float(max(state[CELLS + y * self.side + x] + state[LENGTH] - state[TIME], 0.0))

    def place_food(self, state: Array, rng: np.random.Generator) -> None:
        while True:
            state[FOOD] = cell = int(rng.random() * self.area)
            if not self.blocked_for(state, cell % self.side, cell // self.side):
                return

    def render(self) -> Array:
        picture = np.full((self.side * PIXELS, self.side * PIXELS, 3), (18, 22, 30), np.uint8)
        cells = [divmod(int(cell), self.side) for cell in np.argsort(-self.state[CELLS:])]
        body = [(y, x) for y, x in cells if self.blocked_for(self.state, x, y)]

        def paint(one: tuple[int, int], other: tuple[int, int], colour: tuple[float, ...]) -> None:
            (top, left), (bottom, right) = np.sort([one, other], axis=0) * PIXELS
            picture[top + 3 : bottom + PIXELS - 3, left + 3 : right + PIXELS - 3] = colour

        paint(food := divmod(int(self.state[FOOD]), self.side), food, (240, 80, 70))
        for i in reversed(range(len(body))):
            age = i / len(body)
            paint(body[i], body[max(i - 1, 0)], (60, 220 - 110 * age, 110 + 110 * age))
        paint(body[0], body[0], (235, 250, 160))
        return picture
