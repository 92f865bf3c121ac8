package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func BenchmarkHolding(b *testing.B) {
	sizes := []int{21, 210}
	// The three kinds share a run, because each run waits for the server's deadline.
	atSizes(b, "unread exports, pages and message lists", sizes, func(b *testing.B, connections int) {
		// The session is several times what a connection's buffers hold.
		const pdfs = 5
		m := measureSessionOfPDFs(b, pdfs)
		m.stall(connections, "200", getOfLarge("export"), getOfLarge("events"), getOfLarge("messages"))
		require.Greater(b, m.export("large").bytes, pdfs*pdfBytes)
	})
	atSizes(b, "half bodies with a wrong key", sizes, func(b *testing.B, connections int) {
		m := measureAgent(b, backend{model: modelThatCalls(0)})
		m.stall(connections, "401", "POST /v1/sessions/s/turns HTTP/1.1\r\nHost: localhost\r\n"+
			"Authorization: Bearer wrong\r\nContent-Length: 20\r\n\r\n"+`{"input": `)
		m.turn("s", "support", "Refund it")
	})
}

// getOfLarge asks the server to close the connection after its answer, so that an idle one does not count as held.
func getOfLarge(route string) string {
	return "GET /v1/sessions/large/" + route + " HTTP/1.1\r\nHost: localhost\r\n" +
		"Authorization: Bearer key\r\nConnection: close\r\n\r\n"
}

// stall opens connections that each send one of the requests, and then neither write nor read. It measures until the
// server has closed them all, or until its longest deadline is well past.
func (m *measured) stall(count int, wantStatus string, requests ...string) {
	const longestWait = 75 * time.Second
	before := m.sockets()
	connections := make([]net.Conn, count)
	held := count
	m.each(1, func() {
		for n := range connections {
			connections[n] = m.sendRaw(requests[n%len(requests)])
		}
		for began := time.Now(); held > 0 && time.Since(began) < longestWait; {
			time.Sleep(time.Second)
			held = m.sockets() - before
		}
	})
	m.ReportMetric(float64(held), "held")

	refused := 0
	for _, connection := range connections {
		status := m.statusOn(connection)
		// A request that is queued or dropped has no answer.
		require.Contains(m, []string{wantStatus, "429", ""}, status)
		if status == "429" {
			refused++
		}
		require.NoError(m, connection.Close())
	}
	require.Less(m, refused, count, "every request was refused")
	m.ReportMetric(float64(refused), "refused")
}

func (m *measured) sendRaw(request string) net.Conn {
	connection, err := new(net.Dialer).DialContext(m.Context(), "tcp", strings.TrimPrefix(m.app.URL, "http://"))
	require.NoError(m, err)
	m.Cleanup(func() { _ = connection.Close() })
	_, err = io.WriteString(connection, request)
	require.NoError(m, err)
	return connection
}

// statusOn returns the status of the answer that has come on a connection, or "" if none has.
func (m *measured) statusOn(connection net.Conn) string {
	require.NoError(m, connection.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
	start := make([]byte, len("HTTP/1.1 200"))
	if _, err := io.ReadFull(connection, start); err != nil {
		return ""
	}
	return strings.TrimPrefix(string(start), "HTTP/1.1 ")
}

// sockets counts those that the server has open. A caller that does not read cannot see that its own was closed.
func (m *measured) sockets() (count int) {
	files, err := filepath.Glob(fmt.Sprint("/proc/", m.server.Process.Pid, "/fd/*"))
	require.NoError(m, err)
	require.NotEmpty(m, files, "the server has died")
	for _, file := range files {
		// The file may have been closed since it was listed.
		target, _ := os.Readlink(file)
		if strings.HasPrefix(target, "socket:") {
			count++
		}
	}
	return count
}
