"""Tag documents with many labels, in a model that stays small on a million hashed columns."""

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import MultiLabelBinarizer

import fastlr


def made_up_documents(n=3000, n_tags=100):
    """Return texts of 30 neutral words, and 3 of the 6 words that go with each of their tags."""
    rng = np.random.default_rng(0)
    texts, tags = [], []
    for _ in range(n):
        topics = set((n_tags ** rng.random(3)).astype(int))  # A few tags are common, most rare.
        words = [f"word{int(5000**u)}" for u in rng.random(30)]
        words += [f"term{topic}x{j}" for topic in topics for j in rng.integers(6, size=3)]
        texts.append(" ".join(words))
        tags.append(sorted(f"topic-{topic}" for topic in topics))
    return texts, tags


texts, tags = made_up_documents()
binarizer = MultiLabelBinarizer(sparse_output=True)
X, Y = HashingVectorizer().transform(texts), binarizer.fit_transform(tags)
X_train, X_test, Y_train, Y_test = train_test_split(X, Y, random_state=0)

# Under L1 each label uses few words, and sparse_coef=True stores only those.
model = fastlr.LogisticRegression(C=10, l1_ratio=1, sparse_coef=True).fit(X_train, Y_train)
n_labels, n_columns = model.coef_.shape
print(f"{n_labels} labels on {n_columns:,} columns keep {model.coef_.nnz:,} coefficients.")

best, scores = model.predict_top_k(X_test, 3)
truth = Y_test.toarray()
print(f"The best tag is right for {np.take_along_axis(truth, best[:, :1], 1).mean():.1%} of texts.")
for labels, values, true in zip(
    best[:3], scores, binarizer.inverse_transform(Y_test), strict=False
):
    names = binarizer.classes_[labels]
    found = ", ".join(f"{name} ({value:+.1f})" for name, value in zip(names, values, strict=True))
    print(f"{found}; true: {', '.join(true)}")
