/** What the REST API and the command line show as JSON. The components' names are public. */
package io.torchstore.controller.view;
