// Package compat holds the HTTP API and the exported Go API to their records. docs/testing.md says how to add to those.
package compat
