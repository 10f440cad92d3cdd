apiVersion: v2
name: prefloop
description: Prefloop's API, GPU workers and reward servers, on your PostgreSQL, Redis and bucket
type: application
version: 0.1.0
kubeVersion: ">=1.30.0-0"  # for the sleep before a server stops
