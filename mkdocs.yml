site_name: nrl-fast
site_description: Node embeddings for networks with text or attributes, fast on a CPU
strict: true
use_directory_urls: false  # the built site also opens from a file system
exclude_docs: "*.py"

theme:
  name: material
  font: false  # no requests to a font server
  features: [content.code.copy, navigation.footer, navigation.sections]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false}  # an estimator has no `__init__` in its source
            docstring_section_style: list
            extensions: [docs/estimator_docstrings.py]
            filters:  # the second and third hide names that only the package's own modules use
              - "!^_"
              - "!^(get_options|get_attribute_encoder|get_node_terms|can_embed_texts|fit_network|remove_target|roles_)$"
              - "!^(apply_implied_bipartition|drop_pairs|features_by_node_type|node_type_codes)$"
            heading_level: 3
            inherited_members: true
            members_order: source
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - tutorial.md
  - Guides:
      - guides/fraud.md
      - guides/next-items.md
      - guides/database-column.md
      - guides/nightly-update.md
      - guides/vector-store.md
  - Data in and out:
      - input.md
      - kinds.md
      - databases.md
      - datasets.md
      - vectors.md
      - models.md
      - scale.md
  - Methods:
      - predictor.md
      - recommender.md
      - answers.md
      - mrnr.md
      - danrl.md
      - deepwalk.md
      - profiles.md
      - defaults.md
  - Measurements:
      - results.md
      - performance.md
      - evaluation.md
  - Reference:
      - commands.md
      - api.md
      - glossary.md
      - architecture.md
