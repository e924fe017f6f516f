site_name: jaxmrf
site_description: MCMC samplers and Bayesian graphical models in JAX
use_directory_urls: false # the built site then opens from the file system

hooks: [docs/mkdocs_hooks.py]
watch: [README.md, examples, jaxmrf]
exclude_docs: |
  /*.py
  __pycache__/
not_in_nav: /examples/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
            extensions: [docs/griffe_pytrees.py]
            filters: ["!^_"]
            heading_level: 1
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - Samplers:
      - sampling.md
      - warmup.md
      - chains.md
      - diagnostics.md
      - composition.md
      - extending.md
      - parts.md
      - migrating.md
  - Networks:
      - networks.md
      - data.md
      - missing.md
      - ordinal.md
      - gaussian.md
      - mixed.md
      - likelihoods.md
      - slab.md
      - edge-priors.md
      - groups.md
      - simulation.md
      - from-r.md
  - Results:
      - results.md
      - plots.md
      - files.md
  - Notebooks:
      - examples/sampler_from_parts.md
      - examples/survey.md
      - examples/groups.md
  - API reference:
      - jaxmrf: api/jaxmrf.md
      - jaxmrf.kernels: api/kernels.md
      - jaxmrf.adaptation: api/adaptation.md
      - jaxmrf.samplers: api/samplers.md
      - jaxmrf.blocks: api/blocks.md
      - jaxmrf.priors: api/priors.md
      - jaxmrf.models: api/models.md
  - Project:
      - benchmarks.md
      - architecture.md
      - contributing.md
