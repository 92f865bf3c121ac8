# What make test-model installs, with micromamba. make lint uses it to check the script that converts the model.
channels: [conda-forge]
dependencies:
  - llama.cpp=9222=cpu*
  - python=3.11
  - gguf=0.17.1
  - huggingface_hub=1.32.0
  - ruff=0.16.9
