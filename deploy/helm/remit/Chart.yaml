apiVersion: v2
name: remit
description: Keeps every AI agent inside what its owners approved
type: application
version: 0.1.0
appVersion: 0.1.0
# Native sidecars and the preStop sleep are on by default from here.
kubeVersion: ">=1.30.0-0"
