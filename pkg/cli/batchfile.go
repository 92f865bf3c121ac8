package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

const (
	// maxLineBytes leaves room in a request for the rest of it.
	maxLineBytes = 4<<20 - 128<<10
	lineExample  = `{"key": "1042", "input": "Where is my order?"}`
)

// batchFile is a file of JSON Lines, checked whole before anything is sent.
type batchFile struct {
	path  string
	items []client.BatchItem
	// lineOf has each item's line, by its key.
	lineOf map[string]int
}

// withoutBOM reads UTF-8, or the UTF-16 that a byte order mark announces.
func withoutBOM(file io.Reader) io.Reader {
	return transform.NewReader(file, unicode.BOMOverride(transform.Nop))
}

func readBatchFile(path string) (*batchFile, error) {
	opened, err := os.Open(path)
	if err != nil {
		return nil, usageError("%w; name a file with a line such as %s for each item", err, lineExample)
	}
	defer func() { _ = opened.Close() }()
	file := &batchFile{path: path, lineOf: map[string]int{}}
	lines := bufio.NewScanner(withoutBOM(opened))
	lines.Buffer(nil, maxLineBytes)
	number := 1
	for ; lines.Scan(); number++ {
		if err := file.add(lines.Bytes(), number); err != nil {
			return nil, usageError("%s:%d: %w", path, number, err)
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return nil, usageError("%s:%d: this line is over the limit of 3.8 MiB; shorten it", path, number)
	case err != nil:
		return nil, usageError("%s cannot be read: %w", path, err)
	case len(file.items) == 0:
		return nil, usageError("%s has no items; write a line such as %s for each", path, lineExample)
	}
	return file, nil
}

func (f *batchFile) add(line []byte, number int) error {
	// Files that were joined together have a byte order mark at each seam.
	line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF")))
	if len(line) == 0 {
		return nil
	}
	item, err := readItem(line)
	if err != nil {
		return err
	}
	if first, isTaken := f.lineOf[item.Key]; isTaken {
		return fmt.Errorf("line %d has the key %q too; give each item its own", first, item.Key)
	}
	f.lineOf[item.Key] = number
	f.items = append(f.items, item)
	return nil
}

func readItem(line []byte) (none client.BatchItem, _ error) {
	if !utf8.Valid(line) || bytes.ContainsRune(line, 0) {
		return none, errors.New("this is not UTF-8; save the file as UTF-8")
	}
	var written struct {
		Key      json.RawMessage `json:"key"`
		Input    json.RawMessage `json:"input"`
		User     json.RawMessage `json:"user"`
		Metadata event.Metadata  `json:"metadata"`
	}
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&written)
	if err == nil && decoder.InputOffset() < int64(len(line)) {
		err = errors.New("more follows its end")
	}
	if err != nil {
		return none, fmt.Errorf("this is not an item (%w); write one on each line, such as %s", err, lineExample)
	}
	key, keyErr := readKey(written.Key)
	user, userErr := readID("user", written.User)
	parts, inputErr := turns.ReadInput("input", written.Input)
	err = cmp.Or(
		plainjson.CheckDepth(line), keyErr, inputErr, userErr, ids.CheckUser(user), turns.NormalizeMetadata(written.Metadata),
	)
	item := client.BatchItem{Key: key, User: user, Metadata: map[string]any{}}
	for name, value := range written.Metadata {
		item.Metadata[name] = value
	}
	for _, part := range parts {
		data, _ := base64.StdEncoding.DecodeString(part.Data)
		item.Input = append(item.Input, client.Part{Type: part.Type, Text: part.Text, MediaType: part.MediaType, Data: data})
	}
	return item, err
}

// readID also takes a number, as an export of rows often has.
func readID(field string, written json.RawMessage) (string, error) {
	var text string
	if written == nil || json.Unmarshal(written, &text) == nil {
		return text, nil
	}
	var number json.Number
	if json.Unmarshal(written, &number) != nil {
		return "", fmt.Errorf("%s: write it as text or a number", field)
	}
	return number.String(), nil
}

func readKey(written json.RawMessage) (string, error) {
	key, _ := readID("key", written)
	if key == "" {
		return "", errors.New("key: give each item a key of its own, as text or a number")
	}
	return key, turns.CheckKey("key", key)
}

var refusedItem = regexp.MustCompile(`^items\[(\d+)]\.?`)

// locate names the line of an item that the server has refused.
func (f *batchFile) locate(err error) error {
	found := refusedItem.FindStringSubmatch(err.Error())
	if found == nil {
		return err
	}
	i, _ := strconv.Atoi(found[1])
	return usageError("%s:%d: %s", f.path, f.lineOf[f.items[i].Key], err.Error()[len(found[0]):])
}
