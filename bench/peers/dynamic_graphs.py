"""The Tree-LSTM and the tagger of dynamic_graphs.cpp in PyTorch, one sample at a time and batched by hand."""

import os
import timeit
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import rnn

SAMPLES, VOCABULARY, TAGS = 32, 5000, 10
State = tuple[Tensor, Tensor]


class Random:
    """C++'s minstd_rand."""

    state = 1

    def below(self, count: int) -> int:
        self.state = self.state * 48271 % (2**31 - 1)
        return self.state % count


def set_patterned_weights(model: nn.Module) -> None:
    for parameter in model.parameters():
        numbers = torch.arange(parameter.numel(), dtype=torch.float64)
        parameter.data.copy_(((numbers * numbers).sin() / 10).reshape(parameter.shape))


@dataclass
class TreeNode:
    word: int
    label: int
    height: int = 0
    left: int = 0
    right: int = 0


class TreeLstm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, width, sparse=True)
        self.of_leaf = nn.Linear(width, 3 * width)
        self.of_children = nn.Linear(2 * width, 5 * width)
        self.head = nn.Linear(width, 5)
        set_patterned_weights(self)
        random = Random()
        self.nodes: list[TreeNode] = []
        self.roots = [self.add_tree(5 + random.below(30), random) for _ in range(SAMPLES)]

    def add_tree(self, leaf_count: int, random: Random) -> int:
        node = TreeNode(random.below(VOCABULARY), random.below(5))
        if leaf_count > 1:
            on_left = 1 + random.below(leaf_count - 1)
            node.left = self.add_tree(on_left, random)
            node.right = self.add_tree(leaf_count - on_left, random)
            node.height = 1 + max(self.nodes[node.left].height, self.nodes[node.right].height)
        self.nodes.append(node)
        return len(self.nodes) - 1

    def leaves(self, words: list[int]) -> State:
        gates = self.of_leaf(self.words(torch.tensor(words))).chunk(3, 1)
        cell = gates[0].sigmoid() * gates[1].tanh()
        return gates[2].sigmoid() * cell.tanh(), cell

    def joined(self, left: State, right: State) -> State:
        gates = self.of_children(torch.cat([left[0], right[0]], 1)).chunk(5, 1)
        cell = gates[0].sigmoid() * gates[1].tanh() + gates[3].sigmoid() * left[1] + gates[4].sigmoid() * right[1]
        return gates[2].sigmoid() * cell.tanh(), cell

    def encode(self, number: int, losses: list[Tensor]) -> State:
        node = self.nodes[number]
        if node.height == 0:
            state = self.leaves([node.word])
        else:
            state = self.joined(self.encode(node.left, losses), self.encode(node.right, losses))
        losses.append(F.cross_entropy(self.head(state[0]), torch.tensor([node.label])))
        return state

    def one_at_a_time(self) -> Tensor:
        losses: list[Tensor] = []
        for root in self.roots:
            self.encode(root, losses)
        return torch.stack(losses).sum()

    def by_hand(self) -> Tensor:
        order = sorted(range(len(self.nodes)), key=lambda number: self.nodes[number].height)
        row_of = {number: row for row, number in enumerate(order)}
        levels: dict[int, list[TreeNode]] = {}
        for number in order:
            levels.setdefault(self.nodes[number].height, []).append(self.nodes[number])
        hidden, cell = self.leaves([node.word for node in levels.pop(0)])
        for level in levels.values():
            left = torch.tensor([row_of[node.left] for node in level])
            right = torch.tensor([row_of[node.right] for node in level])
            state = self.joined(*((hidden.index_select(0, at), cell.index_select(0, at)) for at in (left, right)))
            hidden, cell = torch.cat([hidden, state[0]]), torch.cat([cell, state[1]])
        labels = torch.tensor([self.nodes[number].label for number in order])
        return F.cross_entropy(self.head(hidden), labels, reduction="sum")


@dataclass
class Word:
    number: int
    tag: int
    letters: list[int] = field(default_factory=list)


class Tagger(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, width, sparse=True)
        self.letters = nn.Embedding(26, 20)
        self.transitions = nn.Parameter(torch.empty(TAGS, TAGS))
        self.speller = nn.LSTM(20, width)
        self.reader = nn.LSTM(width, width, bidirectional=True)
        self.head = nn.Linear(2 * width, TAGS)
        set_patterned_weights(self)
        random = Random()
        self.sentences = [[self.drawn(random) for _ in range(5 + random.below(30))] for _ in range(SAMPLES)]

    @staticmethod
    def drawn(random: Random) -> Word:
        word = Word(random.below(VOCABULARY), random.below(TAGS))
        if random.below(100) < 15:
            word.letters = [random.below(26) for _ in range(3 + random.below(8))]
        return word

    def loss_of(self, sentence: list[Word]) -> Tensor:
        rows = [
            self.speller(self.letters(torch.tensor(word.letters)))[1][0]
            if word.letters
            else self.words(torch.tensor([word.number]))
            for word in sentence
        ]
        scores = self.head(self.reader(torch.cat(rows))[0])
        paths, *later = scores.unbind()
        for own in later:
            paths = (paths[:, None] + self.transitions).logsumexp(0) + own
        tags = torch.tensor([word.tag for word in sentence])
        return paths.logsumexp(0) - scores.gather(1, tags[:, None]).sum() - self.transitions[tags[:-1], tags[1:]].sum()

    def one_at_a_time(self) -> Tensor:
        return torch.stack([self.loss_of(sentence) for sentence in self.sentences]).sum()

    def by_hand(self) -> Tensor:
        words = [word for sentence in self.sentences for word in sentence]
        rare = [place for place, word in enumerate(words) if word.letters]
        letters = rnn.pack_sequence([torch.tensor(words[place].letters) for place in rare], enforce_sorted=False)
        spelt = self.speller(letters._replace(data=self.letters(letters.data)))[1][0][0]
        rows = self.words(torch.tensor([word.number for word in words])).index_copy(0, torch.tensor(rare), spelt)
        lengths = [len(sentence) for sentence in self.sentences]
        places = rnn.pack_sequence(list(torch.arange(len(words)).split(lengths)), enforce_sorted=False)
        read = self.reader(places._replace(data=rows.index_select(0, places.data)))[0]
        scores = self.head(rnn.pad_packed_sequence(read)[0])
        is_within = torch.arange(max(lengths))[:, None] < torch.tensor(lengths)
        paths, *later = scores.unbind()
        for own, counts in zip(later, is_within[1:]):
            paths = torch.where(counts[:, None], (paths[:, :, None] + self.transitions).logsumexp(1) + own, paths)
        tags = rnn.pad_sequence([torch.tensor([word.tag for word in sentence]) for sentence in self.sentences])
        gold = (scores.gather(2, tags[..., None])[..., 0] * is_within).sum()
        return paths.logsumexp(1).sum() - gold - (self.transitions[tags[:-1], tags[1:]] * is_within[1:]).sum()


def best_milliseconds(model: nn.Module, way: Callable[[], Tensor]) -> float:
    """On its better number of threads."""

    def step() -> None:
        model.zero_grad()
        way().backward()

    times = []
    for threads in (1, len(os.sched_getaffinity(0))):
        torch.set_num_threads(threads)
        times += timeit.repeat(step, number=1, repeat=5)
    return 1e3 * min(times)


def main() -> None:
    models: dict[str, TreeLstm | Tagger] = {f"tree_lstm/{width}": TreeLstm(width) for width in (16, 150, 256)}
    models |= {f"tagger/{width}": Tagger(width) for width in (32, 200)}
    for name, model in models.items():
        for way in (model.one_at_a_time, model.by_hand):
            time = best_milliseconds(model, way)
            print(f"PyTorch {name:16}{way.__name__:16}{time:8.1f} ms  loss={way().item():.6g}", flush=True)


main()
