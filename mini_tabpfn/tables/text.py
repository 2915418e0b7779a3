"""Turn free text into a few numbers, with nothing to download.

A text is a TF-IDF vector of its words and pairs of words. Its features are linear in that vector:
its coordinates on the leading singular vectors ("topics", as in latent semantic analysis), and a
ridge regression's prediction of the target ("scores"). The topics alone would miss the few rare
words that often decide the target.

scikit-learn's text module is imported only where there is text, as most tables have none.
"""

import base64
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from mini_tabpfn.tables.cells import DistinctValues, Floats
from mini_tabpfn.tables.identifiers import MIN_IDENTIFIER_LEVELS, is_identifier
from mini_tabpfn.tables.outcomes import Outcomes

IDEOGRAPH = "[\u3040-\u30ff\u3400-\u9fff]"  # Chinese and Japanese have no spaces between words
TOKEN = rf"{IDEOGRAPH}|(?:(?!{IDEOGRAPH})\w){{2,}}"
# Letters that stand between spaces. Codes such as AB-12-XY have no such word.
PLAIN_WORD = re.compile(rf"{IDEOGRAPH}{{2}}|(?<!\S)[^\W\d_]{{2,}}[.,;:!?]*(?!\S)")
MIN_PHRASE_WORDS, MIN_SENTENCE_WORDS = 1.5, 3  # the mean number of plain words in a cell
MIN_UNSEEN_SHARE = 0.2
MAX_TERMS, N_TOPICS, N_FOLDS = 4096, 4, 5
MAX_SAMPLE_TEXTS = 1000
MIN_SCORE_Z = 3.0  # standard errors by which a phrase's scores must correlate with the target


@dataclass(frozen=True)
class TextEncoder:
    """The fitted features of one column of text.

    The terms and weights are single strings, as a tuple of each would be slow to store.

    Attributes
    ----------
    terms : str
        The words and pairs of words, one on each line.
    weights : str
        The float32 [terms, features] matrix, in Base64.
    n_topics, n_scores : int
        How many features there are of each kind. The scores come first.
    """

    terms: str
    weights: str
    n_topics: int
    n_scores: int

    @classmethod
    def fit(cls, distinct: DistinctValues, outcomes: Outcomes | None) -> Self | None:
        """Learn the features, or return None if the column is better read as levels or as names."""
        counts = distinct.counts()
        length = _length_if_free_text(counts)
        if length < (MIN_PHRASE_WORDS if outcomes else MIN_SENTENCE_WORDS):
            return None
        from sklearn.utils.extmath import randomized_svd

        vectorizer = _vectorizer(min_df=2, max_df=len(counts) - 1, max_features=MAX_TERMS)
        try:
            x = _unit_rows(vectorizer.fit_transform(texts := sorted(counts)))
        except ValueError:  # no two texts share a word that not all have
            return None
        idf = _idf(x)
        x = x @ sparse.diags(idf)
        topics = randomized_svd(x, min(N_TOPICS, *x.shape), random_state=0)[2].T
        scores = np.empty((len(idf), 0))
        if outcomes:
            rows, present = _text_of_rows(distinct, texts)
            y = outcomes.matrix[present]
            # Two words may be a person's name, which should have no effect.
            if length < MIN_SENTENCE_WORDS and not _predicts(_cross_fitted(x, rows, y), y):
                return None
            scores = _ridge(x[rows], y)
        weights = (idf[:, None] * np.hstack([scores, topics])).astype("<f4").tobytes()
        terms = "\n".join(vectorizer.get_feature_names_out())
        return cls(terms, base64.b64encode(weights).decode(), topics.shape[1], scores.shape[1])

    @property
    def parts(self) -> list[str]:
        """The names of the features."""
        scores = [f"score {i + 1}" for i in range(self.n_scores)]
        return scores + [f"topic {i + 1}" for i in range(self.n_topics)]

    @cached_property
    def _counter(self) -> Any:
        return _vectorizer(vocabulary=self.terms.split("\n"))

    @cached_property
    def _matrix(self) -> np.ndarray:
        return np.frombuffer(base64.b64decode(self.weights), "<f4").reshape(-1, len(self.parts))

    def encode(self, distinct: DistinctValues, outcomes: Outcomes | None = None) -> Floats:
        """Return the [rows, features] matrix, with NaN for missing cells.

        Give `outcomes` for the training rows. Their scores then come from regressions that did
        not see them, or a model would trust the scores more than they deserve on new rows.
        """
        features = np.full((len(distinct.codes), len(self.parts)), np.nan)
        if texts := sorted(set(distinct.words)):
            x = _unit_rows(self._counter.transform(texts))
            rows, present = _text_of_rows(distinct, texts)
            features[present] = (x @ self._matrix)[rows]
            if outcomes and self.n_scores:
                scores = _cross_fitted(x @ sparse.diags(_idf(x)), rows, outcomes.matrix[present])
                features[present, : self.n_scores] = scores
        return features


def _length_if_free_text(counts: Counter[str]) -> float:
    """Return the mean number of words in a cell, or 0 if the cells repeat as levels do.

    The share of the rows whose text occurs once estimates how often a new row's text will be
    unseen (Good-Turing). Names of places or products are levels unless nearly all are distinct.
    """
    n_once = sum(count == 1 for count in counts.values())
    if n_once < max(MIN_IDENTIFIER_LEVELS, MIN_UNSEEN_SHARE * counts.total()):
        return 0
    sample = sorted(counts)[:: 1 + len(counts) // MAX_SAMPLE_TEXTS]
    length = float(np.mean([len(PLAIN_WORD.findall(text)) for text in sample]))
    return length * (length >= MIN_SENTENCE_WORDS or is_identifier(len(counts), counts.total()))


def _vectorizer(**settings: Any) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer

    return CountVectorizer(token_pattern=TOKEN, ngram_range=(1, 2), binary=True, **settings)


def _unit_rows(counts: Any) -> Any:
    return sparse.diags(counts.getnnz(axis=1).clip(min=1) ** -0.5) @ counts


def _idf(x: Any) -> Floats:
    """Return each term's inverse document frequency, scaled so that rows keep about unit length."""
    n_texts = x.getnnz(axis=0)
    idf = 1 + np.log(x.shape[0] / n_texts)
    return idf / np.average(idf, weights=n_texts)


def _text_of_rows(distinct: DistinctValues, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the index into `texts` of each row that has a text, and flags for those rows."""
    index = {text: i for i, text in enumerate(texts)}
    rows = distinct.per_row([index[word] for word in distinct.words])
    return rows[~np.isnan(rows)].astype(int), ~np.isnan(rows)


def _ridge(x: Any, y: Floats) -> Floats:
    """Return the [terms, outputs] weights that minimise |x w - y|^2 + |w|^2."""
    return np.column_stack([lsqr(x, column, damp=1.0)[0] for column in y.T])


def _cross_fitted(x: Any, rows: np.ndarray, y: Floats) -> Floats:
    """Predict each row from the other folds. Rows with the same text share a fold."""
    folds = np.random.default_rng(0).permutation(x.shape[0])[rows] % N_FOLDS
    predicted = np.empty_like(y)
    for held in (folds == fold for fold in range(N_FOLDS)):
        predicted[held] = x[rows[held]] @ _ridge(x[rows[~held]], y[~held])
    return predicted


def _predicts(scores: Floats, y: Floats) -> bool:
    """Tell whether some score correlates with its target by more than chance."""
    products = (scores - scores.mean(0)) * (y - y.mean(0))
    return bool((products.sum(0) > MIN_SCORE_Z * np.sqrt((products**2).sum(0))).any())
