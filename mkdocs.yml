site_name: polyspan
site_description: Train a subspace of policies once, then adapt to a changed system in a few episodes.
strict: true
use_directory_urls: false  # so that the pages also open straight from the disk
exclude_docs: /site/*.py
watch: [README.md, CHANGELOG.md, src]
hooks: [docs/site/repository.py, docs/site/reference.py, docs/site/equations.py]

validation:
  links:
    anchors: warn
    unrecognized_links: warn

theme:
  name: material
  font: false  # web fonts would need the network
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [site/style.css]

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: false
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Guides:
      - with-a-simulator.md
      - recordings.md
      - calibrating.md
      - own-environment.md
      - robots.md
      - training.md
      - varying.md
      - growing.md
      - adapting.md
      - real-system.md
      - deploying.md
      - video.md
      - studies.md
      - extending.md
  - Measurements:
      - results.md
      - performance.md
  - Reference:
      - api.md
      - tasks.md
      - formats.md
      - architecture.md
      - CHANGELOG.md
