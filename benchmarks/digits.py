"""MPSClassifier's defaults on a held-out quarter of scikit-learn's digits, beside an SVM."""

import time

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

from tngp.inference.estimator import MPSClassifier

if __name__ == "__main__":
    for seed in range(3):
        x, x_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=seed)
        for model in (MPSClassifier(), SVC()):
            start, accuracy = time.perf_counter(), model.fit(x, y).score(x_test, y_test)
            seconds = time.perf_counter() - start
            print(f"split {seed}, {model}: {accuracy:.1%} in {seconds:.1f} s", flush=True)
