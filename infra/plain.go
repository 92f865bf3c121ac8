package main

import (
	"archive/zip"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/aws/aws-cdk-go/awscdk/v2"
)

// codeBucket is the plain template's one parameter.
const codeBucket = "CodeBucket"

// plainSynthesizer makes a template that refers to nothing of CDK's bootstrap stack.
func plainSynthesizer() awscdk.IStackSynthesizer {
	return awscdk.NewDefaultStackSynthesizer(&awscdk.DefaultStackSynthesizerProps{
		GenerateBootstrapVersionRule: new(false), FileAssetsBucketName: new("${" + codeBucket + "}"),
	})
}

// writePlain copies the template out of a cloud assembly, and zips each function under the name that it has there.
func writePlain(assembly, templateFile, dir string) error {
	assets, err := filepath.Glob(filepath.Join(assembly, "asset.*"))
	mkdirErr := os.MkdirAll(dir, 0o755)
	if err := errors.Join(err, mkdirErr); err != nil {
		return err
	}
	for _, asset := range assets {
		if _, err := os.Stat(filepath.Join(asset, "Dockerfile")); err == nil {
			return errors.New(
				"a plain template cannot hold a container image; ship the files without a Dockerfile, or use make deploy",
			)
		}
		name := strings.TrimPrefix(filepath.Base(asset), "asset.") + ".zip"
		if err := zipFolder(asset, filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	template, err := os.ReadFile(filepath.Join(assembly, templateFile))
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "template.json"), template, 0o644)
}

func zipFolder(folder, path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	archive := zip.NewWriter(file)
	return errors.Join(archive.AddFS(os.DirFS(folder)), archive.Close(), file.Close())
}
