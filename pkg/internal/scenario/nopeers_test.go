//go:build !peers

package scenario

const withPeers = false
