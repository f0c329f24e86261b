name: sample-agent
environments: [prod]
tier: low
models: ["gpt-*"]
upstreams: [openai]
