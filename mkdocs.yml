# The site that `make docs` builds, with Zensical. The Makefile copies the pages to build/manual in
# the repository's own layout, so that the same relative links work in both places.
site_name: beam_tfrec
site_description: Turn images and their labels into validated, sharded TFRecord files.
docs_dir: build/manual
site_dir: site
# Links name files, so that the site also opens from a disk.
use_directory_urls: false

validation:
  links:
    not_found: warn
    anchors: warn

theme:
  # No web fonts: the site loads nothing from other hosts.
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

extra_css: [docs/site.css]

markdown_extensions:
  - tables
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            # A "Returns:" section is one paragraph, with no name or type before it.
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
            filters: ["!^_"]
            show_root_heading: true
            show_root_full_path: false
            show_if_no_docstring: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true

nav:
  - Overview: README.md
  - Contents: docs/README.md
  - docs/tutorial.md
  - Guides:
      - docs/guides/keras.md
      - docs/guides/pytorch.md
      - docs/guides/cross-validation.md
      - docs/guides/csv.md
      - docs/guides/detection.md
      - docs/guides/tiles.md
      - docs/guides/depth.md
      - docs/guides/video.md
      - docs/guides/choosing.md
      - docs/guides/models.md
      - docs/guides/archives.md
      - docs/guides/nightly.md
      - docs/guides/requests.md
      - docs/guides/leaks.md
      - docs/guides/clusters.md
      - docs/guides/pipelines.md
      - docs/guides/reshape.md
  - Concepts:
      - docs/concepts.md
      - docs/splits.md
      - docs/regeneration.md
  - Reference:
      - docs/options.md
      - docs/results.md
      - docs/folders.md
      - docs/tables.md
      - docs/sources.md
      - docs/images.md
      - docs/masks.md
      - docs/objects.md
      - docs/records.md
      - docs/reading.md
      - docs/python.md
      - docs/beam.md
      - docs/checking.md
      - docs/auditing.md
      - docs/export.md
      - docs/runners.md
      - docs/format.md
      - docs/performance.md
      - docs/licences.md
      - CHANGELOG.md
  - For contributors:
      - CONTRIBUTING.md
      - docs/architecture.md
