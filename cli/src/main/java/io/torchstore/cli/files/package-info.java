/** Import and export of safetensors files and Hugging Face folders. */
package io.torchstore.cli.files;
