"""Judges of agents that have learned EnvPool's games: searching players, and exploitability."""

from functools import cache

import numpy as np
import torch

from outrider.nets.actor_critic import Inputs

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
# OpenSpiel's name of each game, and EnvPool's number for each of OpenSpiel's actions
POKER = {"KuhnPoker-v1": ("kuhn_poker", [1, 0]), "LeducHoldem-v1": ("leduc_poker", [2, 0, 1])}


def greedy_move(agent, board, legal, turn):
    """Return the agent's move on a board with 1 for its own stones and -1 for the other's."""
    planes = np.stack([board == 1, board == -1], axis=-1)
    name = f"player_{turn % 2}"
    return int(agent.predict(planes, deterministic=True, action_masks=legal, agent=name)[0])


def after(board, cell):
    """Return a tic-tac-toe board after a move, as the next player sees it."""
    return tuple(-1 if i == cell else -mark for i, mark in enumerate(board))


def has_lost(board):
    return any(all(board[i] == -1 for i in line) for line in LINES)


@cache
def minimax(board):
    """Return the value of a tic-tac-toe board for the player to move, and all its best moves."""
    if has_lost(board) or all(board):
        return -has_lost(board), ()
    values = {cell: -minimax(after(board, cell))[0] for cell in range(9) if not board[cell]}
    best = max(values.values())
    return best, tuple(cell for cell, value in values.items() if value == best)


def losses_to_perfect_play(agent):
    """Return the exact share of games lost to a perfect player that breaks ties at random."""

    @cache
    def chance(board, is_own):
        if has_lost(board) or all(board):
            return float(is_own and has_lost(board))
        if not is_own:
            return np.mean([chance(after(board, cell), True) for cell in minimax(board)[1]])
        cells = np.array(board)
        move = greedy_move(agent, cells.reshape(3, 3), cells == 0, np.count_nonzero(cells))
        return chance(after(board, move), False)

    return float(chance((0,) * 9, True) + chance((0,) * 9, False)) / 2


def drop(board, column):
    """Return a connect-four board after a move, as the next player sees it, and if the move won."""
    board = board.copy()
    board[np.flatnonzero(board[:, column] == 0)[-1], column] = 1
    stones = int.from_bytes(np.packbits(board == 1, axis=1).tobytes())  # a spare bit ends each row
    pairs = [(stones & stones >> step, step) for step in (1, 7, 8, 9)]
    return -board, any(pair & pair >> 2 * step for pair, step in pairs)


def search(board, plies):
    """Return the value of each legal move, which is 0 unless it wins or loses within the plies."""
    values = {}
    for column in np.flatnonzero(board[0] == 0):
        following, has_won = drop(board, column)
        replies = search(following, plies - 1) if plies > 1 and not has_won else {}
        values[column] = 1 if has_won else -max(replies.values(), default=0)
    return values


def wins_against_search(agent, plies=2, games=200):
    """Return the share of connect-four games won against a search that breaks ties at random."""
    rng, wins = np.random.default_rng(0), 0
    for game in range(games):
        board = np.zeros((6, 7), int)
        for turn in range(board.size):
            if is_own := turn % 2 == game % 2:
                column = greedy_move(agent, board, board[0] == 0, turn)
            else:
                values = search(board, plies)
                column = rng.choice([c for c in values if values[c] == max(values.values())])
            board, has_won = drop(board, column)
            if has_won:
                wins += is_own
                break
    return wins / games


def poker_view(state, env):
    """Return EnvPool's observation and mask for the player to move in a state of OpenSpiel's."""
    player, history, actions = state.current_player(), state.history(), POKER[env][1]
    if env == "KuhnPoker-v1":
        bets = [sum(history[2 + each :: 2]) for each in (player, 1 - player)]
        size, ones = 7, [history[player], 3 + bets[0], 5 + bets[1]]
    else:
        seen = np.array(state.observation_tensor(player))  # player, card, public card and chips
        chips, public = seen[-2:].astype(int), np.flatnonzero(seen[8:14])
        size, ones = 34, [history[player] // 2, 6 + chips[player], 20 + chips[1 - player]]
        ones += [*(3 + public // 2)]
    legal = [actions[action] for action in state.legal_actions()]
    return np.isin(np.arange(size), ones), np.isin(np.arange(len(actions)), legal)


@torch.no_grad()
def exploitability(agent, env):
    """Return what a best response wins from the sampled policy, as OpenSpiel computes it."""
    import pyspiel
    from open_spiel.python import policy

    name, actions = POKER[env]
    table = policy.TabularPolicy(game := pyspiel.load_game(name))
    views = [poker_view(state, env) for state in table.states]
    seen, masks = (torch.tensor(np.array(part)) for part in zip(*views, strict=True))
    players = torch.tensor([[state.current_player()] for state in table.states], dtype=torch.int32)
    observations = {"observation": seen.byte(), "agent_index": players, "action_mask": masks}
    count = len(views)
    inputs = Inputs(observations, torch.ones(1, count, dtype=bool), torch.zeros(count, 0))
    own = agent.module.policy(inputs)
    for theirs, action in enumerate(actions):
        chances = own.log_prob(torch.full((count, 1), float(action))).exp()
        table.action_probability_array[:, theirs] = chances
    return pyspiel.exploitability(game, policy.python_policy_to_pyspiel_policy(table))
