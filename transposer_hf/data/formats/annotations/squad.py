"""SQuAD's JSON: articles hold paragraphs, which hold questions, which hold answers."""

from typing import Any


def read(document: Any) -> list[dict[str, Any]] | None:
    """A row for each question, with the columns of the Hub's `squad`. None if the document has another shape."""
    articles = document.get("data", [document]) if isinstance(document, dict) else document
    match articles:
        case [{"paragraphs": [{"qas": _}, *_]}, *_]:
            return [row for number, article in enumerate(articles, 1) for row in _questions(article, number)]
    return None


def _questions(article: Any, number: int) -> list[dict[str, Any]]:
    try:
        return [
            {
                "id": question.get("id"),
                "title": article.get("title"),
                "context": paragraph["context"],
                "question": question["question"],
                "answers": {
                    "text": [answer["text"] for answer in question.get("answers") or []],
                    "answer_start": [answer.get("answer_start") for answer in question.get("answers") or []],
                },
            }
            for paragraph in article["paragraphs"]
            for question in paragraph["qas"]
        ]
    except (KeyError, TypeError, AttributeError) as error:
        fault = f"lacks the key {error}" if isinstance(error, KeyError) else "is nested in another way"
        raise ValueError(
            f'Article {number} of the SQuAD data {fault}. Give it "paragraphs", each with a "context" and "qas", '
            'each with a "question" and "answers", each with a "text".'
        ) from None
