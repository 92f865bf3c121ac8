// Package testproc helps tests run other programs.
package testproc

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"
)

// Root is the repository's top folder.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// Build compiles packages, named from a folder below Root, into the folder out, with the tags that the Makefile uses.
func Build(ctx context.Context, module, out string, packages ...string) error {
	args := []string{"build", "-tags", "lambda.norpc,grpcnotrace", "-o", out + string(filepath.Separator)}
	build := exec.CommandContext(ctx, "go", append(args, packages...)...)
	build.Dir = filepath.Join(Root(), module)
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, output)
	}
	return nil
}

// FreeAddresses returns loopback addresses that nothing listened on a moment ago.
func FreeAddresses(ctx context.Context, count int) ([]string, error) {
	addresses := make([]string, count)
	for i := range addresses {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer func() { _ = listener.Close() }()
		addresses[i] = listener.Addr().String()
	}
	return addresses, nil
}

// AwaitListener returns once a program that was just started accepts connections.
func AwaitListener(ctx context.Context, address string) error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err == nil {
			return conn.Close()
		}
		if time.Now().After(deadline) {
			return err
		}
	}
}
