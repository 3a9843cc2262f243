keys:
  - {name: admin, key: "${ADMIN_KEY}", manage: true, see_all: true}
  - {name: team, key: "${TEAM_KEY}", rpm: 600}
state: redis://valkey:6379
models:
  tiny:
    engine: llamacpp
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    context: 4096
    preload: true
