apiVersion: v2
name: forewarn
description: Audits a fleet of LLM agents while they run. It needs Kafka and ClickHouse.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
