"""Built-in English texts, for checking a graph against PyTorch when the user gives none."""

from itertools import product

SENTENCES = (
    "Thanks!",
    "The parcel came two days late, and the box was wet.",
    "How do I change the address on my account?",
    "A warm, funny film that never outstays its welcome.",
    "Shares in the bank fell 4% on Tuesday after it cut its forecast for the year.",
    "Maria Lopez moved from Madrid to Toronto in 2019 to work for the United Nations.",
    "Plants use light to turn water and carbon dioxide into sugar, and give off oxygen as they do so.",
    "The home side scored twice in the last ten minutes, but the visitors held on to win the cup.",
)
SUBJECTS = (
    *("The doctor", "A tired student", "Our neighbour's dog", "The government of Kenya", "My grandmother"),
    *("An angry customer", "The orchestra", "Ada Lovelace", "A software company", "The goalkeeper"),
    *("Nobody in Paris", "A fisherman", "The judge", "Two astronauts"),
)
PREDICATES = (
    *("asked for a refund", "loved the new restaurant", "was late again", "won a prize for physics"),
    *("lost a fortune on the stock market", "slept through the storm", "wrote a bad review of the hotel"),
    *("planted apple trees", "forgot the password", "flew to Tokyo on Monday", "caught a cold"),
    *("sang at the wedding", "repaired the old engine", "found a good book about ancient Rome"),
)
# Single texts, pairs, long texts, and enough short ones for each to have near and far neighbours.
SAMPLE_ROWS: tuple[tuple[str, str | None], ...] = (
    *product(SENTENCES, (None, *SENTENCES[1::3])),
    *((" ".join(SENTENCES * times), None) for times in (1, 4, 20)),
    *((f"{subject} {predicate}.", None) for subject, predicate in product(SUBJECTS, PREDICATES)),
)
