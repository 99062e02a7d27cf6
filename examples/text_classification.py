"""Classify reviews, and let an L1 penalty pick the few words that matter."""

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split

import fastlr

PRAISE = ["superb", "moving", "witty", "gripping", "charming", "fresh"]
BLAME = ["dull", "clumsy", "tedious", "shallow", "bland", "awful"]


def made_up_reviews(n=4000):
    """Return texts of 40 neutral words and 5 verdicts, most of which fit the label."""
    rng = np.random.default_rng(0)
    liked = rng.random(n) < 0.5
    neutral = np.char.add("word", (5000 ** rng.random((n, 40))).astype(int).astype(str))
    praises = rng.random((n, 5)) < np.where(liked, 0.8, 0.2)[:, None]
    verdicts = np.where(praises, rng.choice(PRAISE, (n, 5)), rng.choice(BLAME, (n, 5)))
    texts = [" ".join(words) for words in np.hstack([neutral, verdicts])]
    return texts, np.where(liked, "positive", "negative")


train_texts, test_texts, y_train, y_test = train_test_split(*made_up_reviews(), random_state=0)
vectorizer = TfidfVectorizer()
X_train, X_test = vectorizer.fit_transform(train_texts), vectorizer.transform(test_texts)

# rule="1se" takes the sparsest model that scores within a standard error of the best.
model = fastlr.LogisticRegressionCV(Cs=np.logspace(-1.5, 0.5, 9), l1_ratios=[1], rule="1se")
model.fit(X_train, y_train)

words, coef = vectorizer.get_feature_names_out(), model.coef_[0]
kept = np.flatnonzero(coef)
print(f"C = {model.C_:.2f} keeps {len(kept)} of {len(words):,} words:")
for j in kept[np.argsort(-coef[kept])]:
    print(f"  {words[j]:10}{coef[j]:+7.2f}")

print(f"Held-out accuracy: {model.score(X_test, y_test):.3f}")
every_word = fastlr.LogisticRegression().fit(X_train, y_train)
print(f"With L2 and every word: {every_word.score(X_test, y_test):.3f}")
