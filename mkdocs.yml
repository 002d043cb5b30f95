site_name: doobridge
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: null
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - First steps: [tutorial.md, double-well.md]
  - Shapes: [command-line.md, files.md, preparing.md, ancestors.md, specimens.md, figures.md]
  - Processes: [processes.md, vectors.md, fields.md, populations.md, histories.md, checking.md, likelihoods.md, parameters.md]
  - Running: [scale.md, safety.md, model-file.md]
  - Reference: [method.md, benchmark.md, architecture.md, api.md]
