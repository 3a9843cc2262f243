# shunter serve --config examples/shunter.yaml
default_model: assistant

models:
  assistant:
    model: HuggingFaceTB/SmolLM2-1.7B-Instruct:Q4_K_M  # downloaded and quantized on first use
    context: 8192
    aliases: [gpt-4o-mini, "claude-*"]                 # for clients with fixed model names
    defaults: {temperature: 0.2}

  tiny:
    engine: llamacpp
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    context: 2048
    preload: true
    options: {slots: 4}
