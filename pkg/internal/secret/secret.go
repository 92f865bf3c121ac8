// Package secret resolves the config's references to secrets. Only references are ever stored or logged.
package secret

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// cacheFor is how long a rotated secret may go unnoticed.
const cacheFor = 5 * time.Minute

// ErrMissing means that a secret does not exist or may not be read, so that trying again will not help.
var ErrMissing = errors.New("missing secret")

// Value is env:NAME, secret:NAME, or plain text.
type Value string

// EnvName returns the variable that an env: reference names.
func (v Value) EnvName() (string, bool) { return strings.CutPrefix(string(v), "env:") }

// SecretName returns the Secrets Manager name or ARN that a secret: reference names.
func (v Value) SecretName() (string, bool) { return strings.CutPrefix(string(v), "secret:") }

// IsReference reports whether the value stands for a secret.
func (v Value) IsReference() bool {
	_, inEnv := v.EnvName()
	_, inManager := v.SecretName()
	return inEnv || inManager
}

// Resolver looks secrets up.
type Resolver struct {
	// Getenv reads an env: reference. It defaults to the process's environment.
	Getenv func(name string) string
	// Fetch reads a secret: reference.
	Fetch func(ctx context.Context, name string) (string, error)

	cache, known sync.Map
}

type cached struct {
	text  string
	until time.Time
}

// Resolve returns the text that a value stands for, without the white space that pasting leaves around a secret.
func (r *Resolver) Resolve(ctx context.Context, value Value) (text string, err error) {
	if name, ok := value.EnvName(); ok {
		getenv := r.Getenv
		if getenv == nil {
			getenv = os.Getenv
		}
		text = getenv(name)
	} else if name, ok := value.SecretName(); ok {
		text, err = r.fetch(ctx, name)
	} else {
		return string(value), nil
	}
	text = strings.TrimSpace(text)
	if err == nil && text == "" {
		err = fmt.Errorf("%w: %s is empty or not set", ErrMissing, value)
	}
	r.known.Store(text, true)
	return text, err
}

// Known returns every secret that has been resolved.
func (r *Resolver) Known() (texts []string) {
	for text := range r.known.Range {
		texts = append(texts, text.(string))
	}
	return longestFirst(texts)
}

// longestFirst sorts secrets so that one which contains another is scrubbed first, and so in full.
func longestFirst(secrets []string) []string {
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	return secrets
}

func (r *Resolver) fetch(ctx context.Context, name string) (string, error) {
	// Round(0) compares by the wall clock, which unlike the monotonic one keeps running while Lambda is frozen.
	now := time.Now().Round(0)
	if entry, ok := r.cache.Load(name); ok && now.Before(entry.(cached).until) {
		return entry.(cached).text, nil
	}
	text, err := r.Fetch(ctx, name)
	if err != nil {
		return "", fmt.Errorf("read secret:%s: %w", name, err)
	}
	r.cache.Store(name, cached{text, now.Add(cacheFor)})
	return text, nil
}

// ResolveAll resolves headers or variables. It also returns the texts that are secret.
func (r *Resolver) ResolveAll(
	ctx context.Context,
	values map[string]Value,
) (texts map[string]string, secrets []string, err error) {
	texts = make(map[string]string, len(values))
	for name, value := range values {
		texts[name], err = r.Resolve(ctx, value)
		if err != nil {
			return nil, nil, err
		}
		if value.IsReference() {
			secrets = append(secrets, texts[name])
		}
	}
	return texts, longestFirst(secrets), nil
}

// Redacted stands in for what was taken out of a text.
const Redacted = "[redacted]"

// Scrub takes each word of the secrets out of a text, also where it is escaped as in JSON or a URL.
func Scrub(text string, secrets []string) string {
	// A short word of a longer secret, such as Bearer, must not be blanked wherever it occurs. Nor must a value such as 1.
	const minWordLength, minLength = 8, 6
	for _, whole := range secrets {
		for word := range strings.FieldsSeq(whole) {
			isShortPart := len(word) < minWordLength && word != whole
			if isShortPart || len(word) < minLength {
				continue
			}
			quoted, _ := json.Marshal(word)
			inJSON := string(quoted[1 : len(quoted)-1])
			for _, form := range []string{word, inJSON, strings.ReplaceAll(word, "/", `\/`), url.QueryEscape(word)} {
				text = strings.ReplaceAll(text, form, Redacted)
			}
		}
	}
	return text
}
