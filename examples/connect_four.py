"""Play connect four against your agent, in the terminal.

outrider train ConnectFour-v1 --run-dir runs/connect-four
python examples/connect_four.py runs/connect-four
"""

import argparse

import numpy as np

import outrider

ROWS, COLUMNS = 6, 7
YOU, AGENT = "X", "O"


def show(board):
    print("", *map(" ".join, board), " ".join(map(str, range(1, COLUMNS + 1))), sep="\n")


def has_four(stones):
    lines = [*stones, *stones.T]
    lines += [side.diagonal(k) for side in (stones, stones[::-1]) for k in range(-2, 4)]
    return any(line[i : i + 4].sum() == 4 for line in lines for i in range(len(line)))


def ask(is_open):
    columns = [str(column + 1) for column in np.flatnonzero(is_open)]
    while (answer := input("Your column: ").strip()) not in columns:
        print(f"Choose one of {', '.join(columns)}.")
    return int(answer) - 1


def main():
    parser = argparse.ArgumentParser(description="Play connect four against your agent.")
    parser.add_argument("run", help="a run of ConnectFour-v1")
    parser.add_argument("--second", action="store_true", help="let the agent begin")
    arguments = parser.parse_args()
    agent, board = outrider.load(arguments.run), np.full((ROWS, COLUMNS), ".")

    for turn in range(board.size):
        player, is_open = YOU if turn % 2 == arguments.second else AGENT, board[0] == "."
        if player == YOU:
            show(board)
            column = ask(is_open)
        else:
            observation = np.stack([board == AGENT, board == YOU], axis=-1)  # its own stones first
            column, _ = agent.predict(
                observation, deterministic=True, action_masks=is_open, agent=f"player_{turn % 2}"
            )
        board[np.flatnonzero(board[:, column] == ".")[-1], column] = player
        if has_four(board == player):
            show(board)
            print("You win." if player == YOU else "The agent wins.")
            return
    show(board)
    print("A draw.")


if __name__ == "__main__":
    main()
