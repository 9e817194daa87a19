"""Playing episodes side by side, so that a turn's requests can all be in flight at once."""

import collections
import random
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from etils import epath

from statebench_jax.companions.coordinate.agents import Agent
from statebench_jax.companions.coordinate.server import AGENTS
from statebench_jax.companions.coordinate.world import World
from statebench_jax.display import say
from statebench_jax.llm.replies import Request, Response
from statebench_jax.scoring.outcomes import CUT_OFF, RIGHT, UNPARSED, UNSCORED, count_usage
from statebench_jax.storage import files
from statebench_jax.storage.files import Record

Member = Callable[[Sequence[Request]], list[Response]] | None  # None acts at random
_REPORT_EVERY = 50  # turns


class Terms(NamedTuple):
    difficulty: str
    seed: int
    steps: int  # at most

    @property
    def name(self) -> str:
        return f"{self.difficulty}-seed{self.seed}-{self.steps}"


class _Episode:
    def __init__(self, world: World, terms: Terms, without: Collection[str], folder: epath.Path):
        self._world, self._terms, self._turn = world, terms, 0
        self._agents = [Agent(number, world.actions, without) for number in range(AGENTS)]
        self._sight, self._said = world.reset(terms.name, *terms), dict[int, str]()
        self._transcript = files.LineFile(folder / f"{terms.name}.jsonl", [])
        self._told, self._costs = [""] * AGENTS, list[Record]()
        self._counts = collections.Counter[str]()

    def _observation(self, number: int) -> str:
        return self._agents[number].observation(self._sight.views[number], self._said)

    def request(self, number: int) -> Request:
        turn = f"{self._terms.difficulty} {self._terms.seed} {self._turn} {number}"
        rules = self._sight.rules[number]
        return self._agents[number].request(rules, self._observation(number), turn)

    def at_random(self, number: int) -> Response:
        rng = random.Random(self.request(number).repeat)
        return Response(f"<action>{rng.choice(self._agents[number].actions)}</action>")

    def advance(self, responses: Sequence[Response]) -> Record | None:
        """Its result, once it is over. A request that failed or did not fit leaves it unscored."""
        self._costs += [response._replace(text="").notes() for response in responses]
        for response in responses:
            if response.outcome in UNSCORED:
                return self._result(response.outcome, response.error)
        moves, lines = [], []
        for number, (agent, response) in enumerate(zip(self._agents, responses, strict=True)):
            move, seen, rules = agent.read(response), self._observation(number), self._sight.rules
            line = {"turn": self._turn, "agent": number, "observation": seen}
            line |= {"rules": rules[number]} if rules[number] != self._told[number] else {}
            lines.append(line | {"reply": response.text, **move._asdict()})
            agent.remember(seen, move)
            moves.append(move)
            self._counts.update([move.outcome, *["clipped"] * move.clipped])
        self._transcript.append(lines)
        self._said = {number: move.communication for number, move in enumerate(moves)}
        self._told, self._turn = self._sight.rules, self._turn + 1
        self._sight = self._world.step(self._terms.name, [move.action for move in moves])
        return None if self._sight.scores is None else self._result(RIGHT, None)

    def _result(self, outcome: str, error: str | None) -> Record:
        self._transcript.flush()
        scores, usage = self._sight.scores, count_usage(self._costs)
        usage["seconds"] = usage.pop("median_seconds")
        return {
            "row": self._terms.name,
            "unit": str(self._terms.seed),  # one world, at each difficulty
            "group": self._terms.difficulty,
            "turns": self._turn,
            "unparsed_actions": self._counts[UNPARSED],
            "cut_off_actions": self._counts[CUT_OFF],
            "clipped_texts": self._counts["clipped"],
            "outcome": outcome,
            "error": error,
            "score": scores and 100 * scores["achievement_pct"],
            "scores": scores,
            **usage,
        }


def play(
    world: World,
    team: Sequence[Member],
    terms: Sequence[Terms],
    without: Collection[str],
    transcripts: epath.Path,
) -> Iterator[Record]:
    """Each episode's result, as it ends. The world is seeded, so stored replies replay one."""
    going, turn = [_Episode(world, each, without, transcripts) for each in terms], 0
    while going:
        responses: dict[tuple[_Episode, int], Response] = {}
        for member in dict.fromkeys(team):
            seats = [(each, n) for each in going for n in range(AGENTS) if team[n] is member]
            if member is None:
                found = [episode.at_random(n) for episode, n in seats]
            else:
                found = member([episode.request(n) for episode, n in seats])
            responses |= zip(seats, found, strict=True)
        for episode in list(going):
            if result := episode.advance([responses[episode, n] for n in range(AGENTS)]):
                going.remove(episode)
                yield result
        if (turn := turn + 1) % _REPORT_EVERY == 0 and going:
            say(f"turn {turn:,}: {len(going)} of {len(terms)} episodes go on")
