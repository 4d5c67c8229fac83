"""Communities are named by content words, in the language of each text."""

import re

import pandas as pd
import pytest
from blobs import make_blob_embedding

TEMPLATES = {
    "es": ["la historia de {}", "el precio del {}", "un libro sobre {} y su origen", "los datos para {}"],
    "de": ["die Geschichte von {}", "der Preis für {}", "das war nicht {}", "ein Buch über {} und die Welt"],
    "fr": ["le prix de {}", "une histoire de la {}", "car son {} est dans les livres", "l'avenir du {}"],
    "ru": ["книга для {}", "это не {}", "история из {} на бумаге", "цена за {}"],
}
FUNCTION_WORDS = set(
    re.findall(
        r"\w+",
        "la de el del un sobre su los para; die von der für das war nicht ein über und; "
        "le une car son est dans les du; для это не из на за",
    )
)


def find_terms(*communities, as_feature=False):
    """Return the terms of each community, specified as a list of texts that its 24 nodes cycle through."""
    community_count = len(communities)
    texts = {
        node: (variants := communities[node % community_count])[node // community_count % len(variants)]
        for node in range(24 * community_count)
    }
    frame = pd.DataFrame({"id": list(texts), "note": [f"{text} x{node}" for node, text in texts.items()]})
    result = make_blob_embedding(len(texts), community_count).communities(
        community_count, **{"features": frame} if as_feature else {"text": texts}
    )
    return [set(result.groups[result.assignments[node]].terms) for node in range(community_count)]


@pytest.mark.parametrize("as_feature", [False, True])
def test_function_words_are_removed_if_communities_differ_by_language(as_feature):
    topics = ["café", "Bier", "fromage", "чай"]
    texts = [
        [template.format(topic) for template in variants]
        for variants, topic in zip(TEMPLATES.values(), topics, strict=True)
    ]
    for terms, topic in zip(find_terms(*texts, as_feature=as_feature), topics, strict=True):
        assert topic in terms and not terms & FUNCTION_WORDS


@pytest.mark.parametrize(
    "english",
    [
        ["the son will die in the war", "a car in LA"],
        ["son", "die", "war", "car", "LA"],
        ["son die war car LA"],
        ["Die Hard", "war car", "LA son", "son", "Robert de Niro"],
    ],
)
def test_homographs_are_kept_in_english_and_removed_in_other_languages(english):
    others = [[template.format("topic") for template in TEMPLATES[language]] for language in ("es", "de", "fr")]
    terms, *other_terms = find_terms(english, *others)
    assert {"son", "die", "war", "car", "la"} <= set(map(str.lower, terms))
    assert not set().union(*other_terms) & FUNCTION_WORDS


def test_content_words_are_kept_if_they_are_function_words_of_another_language():
    spanish, keywords = find_terms(["el pan de la casa", "los datos del mar", "la sede de la UN"], ["ale", "beer"])
    assert {"pan", "mar", "UN"} <= spanish and keywords == {"ale", "beer"}


def test_languages_are_detected_per_text_within_a_community():
    mixed, _ = find_terms(["the war of the worlds", "la guerra de los mundos", "der Krieg der Welten", ""], ["other"])
    assert mixed == {"war", "worlds", "guerra", "mundos", "Krieg", "Welten"}


def test_particles_are_removed_in_scripts_without_spaces():
    chinese, japanese = find_terms(["我的北京", "北京的了"], ["東京のです", "東京をします"])
    assert "北京" in chinese and "東京" in japanese
    assert not set("".join(chinese | japanese)) & set("的了のをですしま")
